//! NVML and the CUDA probe, against a fake library. The loader reads its search path once, so each
//! scenario is this program run again.

use std::collections::BTreeMap;
use std::process::{Command, ExitCode};

use accelrun_core::model::device::{Device, Vendor};
use accelrun_core::model::env::Env;
use accelrun_core::model::fault::Fault;
use accelrun_devices::*;

type Scenario = (
    &'static str,
    &'static [(&'static str, &'static str)],
    fn(&Host),
);

const SCENARIOS: [Scenario; 7] = [
    (
        "a_crash_in_libcuda_is_named_once_and_the_pool_stands",
        &[
            ("FAKE_ABORT", "1"),
            ("FAKE_PAIR", "1"),
            ("CUDA_VISIBLE_DEVICES", "0"),
        ],
        aborts,
    ),
    (
        "a_gpu_that_is_lost_later_spoils_no_other_answer",
        &[("FAKE_LOSS", "loss")],
        loses,
    ),
    (
        "a_stuck_driver_blames_no_gpu_and_is_asked_again_once_it_answers",
        &[("FAKE_STUCK", "stuck"), ("ACCELRUN_TOOL_TIMEOUT", "1s")],
        sticks,
    ),
    ("nvml_describes_gpus_slices_and_their_use", &[], describes),
    (
        "a_library_that_fails_is_quoted",
        &[("FAKE_INIT", "18")],
        fails,
    ),
    (
        "cuda_says_what_an_index_means_among_unlike_gpus",
        &[("FAKE_PAIR", "1"), ("CUDA_VISIBLE_DEVICES", "0")],
        orders,
    ),
    (
        "a_root_keeps_the_library_out",
        &[("ACCELRUN_ROOT", env!("CARGO_MANIFEST_DIR"))],
        rooted,
    ),
];

fn describes(host: &Host) {
    let mut pool = discover(host, Some(Vendor::Nvidia)).unwrap();
    probe_capabilities(host, &mut pool);
    let summary = |gpu: &Device| {
        let (id, memory) = (&gpu.id[..6], gpu.memory_mib.unwrap());
        // The machine that runs this may have an RDMA adapter.
        let mut own = gpu.capabilities.clone();
        own.retain(|name| name != "rdma" && name != "efa");
        format!("{id} {memory} {} {} {own:?}", gpu.exclusive, gpu.solitary)
    };
    assert_eq!(
        Vec::from_iter(pool.devices.iter().map(summary)),
        [
            r#"GPU-00 81559 false false {"multicast", "nvlink", "p2p"}"#,
            r#"GPU-01 81559 true false {"nvlink", "p2p"}"#,
            "MIG-04 9984 false true {}",
        ]
    );
    assert_eq!(pool.devices[0].arch.as_deref(), Some("9.0"));
    assert!(pool.problems[0].contains("GPU 2"), "{:?}", pool.problems);
    // The fake fails a second `nvmlInit`, so this also shows that NVML's process is reused.
    assert_eq!(
        Vec::from_iter(used_memory(host, &pool).into_values()),
        [0, 100, 400]
    );
    assert_eq!(
        Vec::from_iter(memory_by_process(host, &pool).into_values()),
        [(7, 0), (7, 100), (8, 400)].map(|held| BTreeMap::from([held]))
    );
}

fn loses(host: &Host) {
    let pool = discover(host, Some(Vendor::Nvidia)).unwrap();
    let id = |index: usize| pool.devices[index].id.clone();
    assert_eq!(faults(host, &pool), BTreeMap::new());
    std::fs::write("loss", "").unwrap();
    assert_eq!(
        faults(host, &pool),
        BTreeMap::from([(id(0), Fault::Unfit("the driver has lost it".into()))])
    );
    assert_eq!(
        used_memory(host, &pool),
        BTreeMap::from([(id(1), 100), (id(2), 400)])
    );
    assert_eq!(
        memory_by_process(host, &pool),
        BTreeMap::from([(id(1), [(7, 100)].into()), (id(2), [(8, 400)].into())])
    );
}

fn sticks(host: &Host) {
    let pool = discover(host, Some(Vendor::Nvidia)).unwrap();
    std::fs::write("stuck", "").unwrap();
    assert!(faults(host, &pool).is_empty() && used_memory(host, &pool).is_empty());
    assert_eq!(driver_failure(host).unwrap().state(), "stuck");
    std::fs::remove_file("stuck").unwrap();
    while driver_failure(host).is_some() {
        std::thread::yield_now();
    }
    assert_eq!(used_memory(host, &pool).len(), 3);
}

/// A failing library is an error on a machine with NVIDIA's nodes, and a pool's problem elsewhere.
fn fails(host: &Host) {
    let said = match discover(host, Some(Vendor::Nvidia)) {
        Ok(pool) => pool.problems.concat(),
        Err(error) => error.to_string(),
    };
    assert!(said.contains("NVML") && said.contains("mismatch"), "{said}");
}

fn orders(host: &Host) {
    let pool = discover(host, Some(Vendor::Nvidia)).unwrap();
    assert_eq!(pool.devices.len(), 1);
    assert_eq!(
        place(host, &pool, &[0]).env.set["CUDA_VISIBLE_DEVICES"],
        "1"
    );
}

fn aborts(host: &Host) {
    let mut pool = discover(host, Some(Vendor::Nvidia)).unwrap();
    probe_capabilities(host, &mut pool);
    assert_eq!(pool.problems, ["libcuda.so.1 crashed with SIGABRT"]);
    assert_eq!(pool.devices.len(), 1);
}

fn rooted(host: &Host) {
    assert!(discover(host, None).unwrap().is_fallback());
}

fn main() -> ExitCode {
    if let Some(code) = helper_main(&Vec::from_iter(std::env::args_os().skip(1))) {
        return code;
    }
    if let Ok(wanted) = std::env::var("SCENARIO") {
        let (_, _, run) = SCENARIOS.iter().find(|(name, ..)| *name == wanted).unwrap();
        run(&Host::new(Env::from_os(std::env::vars_os())).unwrap());
        return ExitCode::SUCCESS;
    }
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libnvidia-ml.so.1");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libraries/fake.c");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", source, "-o"])
        .arg(&library);
    assert!(compiler.status().unwrap().success());
    std::os::unix::fs::symlink(&library, folder.path().join("libcuda.so.1")).unwrap();
    for (name, variables, _) in SCENARIOS {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.env_clear().envs(variables.iter().copied());
        again
            .current_dir(folder.path())
            .env("SCENARIO", name)
            .env("LD_LIBRARY_PATH", folder.path());
        assert!(again.status().unwrap().success(), "{name}");
        println!("test {name} ... ok");
    }
    ExitCode::SUCCESS
}
