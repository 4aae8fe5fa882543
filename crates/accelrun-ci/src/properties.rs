//! Seeded property tests of the readers: none panics, and each reads back what was written.

use std::io::{Cursor, Read, Seek, SeekFrom};
use std::sync::LazyLock;

use accelrun_core::settings::image::Reference;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::abi::elf::{self, NameBudget};
use crate::abi::stream::Rewinding;
use crate::abi::{names, wheel};
use crate::lock::Lock;
use crate::pin::challenge::Challenge;
use crate::pin::{git, redact};
use crate::stamp::Stamp;
use crate::stamp::targets::Target;

/// The test's own program is a real dynamic ELF file.
static PROGRAM: LazyLock<Vec<u8>> =
    LazyLock::new(|| std::fs::read(std::env::current_exe().unwrap()).unwrap());

fn stamp_text(commit: &str) -> String {
    let upstream = format!(r#"{{"git": "a", "ref": "main", "commit": "{commit}"}}"#);
    let lock = format!(r#"{{"schema": 1, "upstreams": {{"torch": {upstream}}}}}"#);
    format!(r#"{{"schema": 1, "lock": {lock}, "architectures": ["8.6"], "files": {{"a": "b"}}}}"#)
}

fn archive(body: &[u8]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    writer
        .start_file("p/a.so", zip::write::SimpleFileOptions::default())
        .unwrap();
    std::io::Write::write_all(&mut writer, body).unwrap();
    writer.finish().unwrap().into_inner()
}

/// The bytes of each member.
fn unpack(archive: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, archive).unwrap();
    let read = |member: &wheel::Member| {
        let mut bytes = Vec::new();
        member
            .open(file.path())?
            .read_to_end(&mut bytes)
            .map(|_| bytes)
    };
    let members = wheel::members(file.path(), |_| true)?;
    members
        .iter()
        .map(|it| read(it).map_err(|e| e.to_string()))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_truncated_elf_file_is_refused(cut: Index) {
        let whole = elf::read(Cursor::new(&*PROGRAM), &NameBudget::default()).unwrap();
        prop_assert!(whole.needed.iter().any(|name| name.starts_with("libc.")));
        let part = &PROGRAM[..cut.index(PROGRAM.len())];
        prop_assert!(elf::read(Cursor::new(part), &NameBudget::default()).is_err());
    }

    #[test]
    fn a_damaged_elf_file_is_read_or_refused(changes in vec((0..8192usize, any::<bool>(), any::<u8>()), 1..40)) {
        let mut bytes = PROGRAM.clone();
        for (at, from_end, value) in changes {
            let at = if from_end { bytes.len() - 1 - at % 2560 } else { at };
            bytes[at] = value;
        }
        match elf::read(Cursor::new(bytes), &NameBudget::default()) {
            Ok(read) => prop_assert!(read.exports.is_sorted()),
            Err(why) => prop_assert!(why.starts_with("it"), "{why}"),
        }
    }

    #[test]
    fn a_stream_reads_like_a_file(reads in vec((any::<Index>(), 0..300usize), 1..6)) {
        let mut stream = Rewinding::new(|| Ok(&PROGRAM[..]), PROGRAM.len() as u64).unwrap();
        for (at, length) in reads {
            let (at, mut bytes) = (at.index(PROGRAM.len() - length), vec![0; length]);
            stream.seek(SeekFrom::Start(at as u64)).unwrap();
            stream.read_exact(&mut bytes).unwrap();
            prop_assert_eq!(&bytes, &PROGRAM[at..at + length]);
        }
    }

    #[test]
    fn an_archive_gives_its_member_and_survives_damage(body in vec(0..4u8, 0..2000), at: Index, value: u8) {
        let mut bytes = archive(&body);
        prop_assert_eq!(unpack(&bytes), Ok(vec![body]));
        let at = at.index(bytes.len());
        prop_assert!(unpack(&bytes[..at.min(bytes.len() - 22)]).is_err());
        bytes[at] = value;
        prop_assert!(unpack(&bytes).unwrap_or_default().len() <= 1);
    }

    #[test]
    fn any_symbol_has_a_bounded_spelling(symbol in "_Z(N|K|TV|S_|S0_|I|E|P|v|i|[1-3][a-cé]{1,3}|[0-9]{1,22}){0,30}") {
        prop_assert!((1..=8192).contains(&names::demangle(&symbol).len()));
        prop_assert!(names::namespace(&symbol).is_none_or(|part| symbol.contains(part)));
    }

    #[test]
    fn a_stamp_and_its_lock_read_back_and_no_part_of_them_does(commit in "[0-9a-f]{40}", cut: Index) {
        let text = stamp_text(&commit);
        let stamp = Stamp::parse(&text).unwrap();
        prop_assert_eq!(&stamp.lock.upstreams["torch"].commit, &commit);
        prop_assert_eq!(Lock::parse(&crate::files::json(&stamp.lock)), Ok(stamp.lock));
        prop_assert!(Stamp::parse(&text[..cut.index(text.len())]).is_err());
        prop_assert!(Stamp::parse(&stamp_text(&commit[1..])).is_err());
    }

    #[test]
    fn a_target_reads_back(word in "(sm_|compute_|gfx)?[0-9.aé]{0,5}[af]?(\\+PTX|-real|:x)?") {
        let target = Target::parse(&word);
        prop_assert_eq!(target.as_ref().and_then(|it| Target::parse(&it.to_string())), target);
    }

    #[test]
    fn an_image_never_leaves_its_place_in_an_address(text in "[a-cA:/@.?# _-]{0,14}") {
        if let Ok(image) = text.parse::<Reference>() {
            let all = [image.registry, image.repository, image.version].join("/");
            prop_assert!(!all.contains(['?', '#', '@', ' ']) && !all.contains("/."), "{all}");
        }
    }

    #[test]
    fn a_challenge_keeps_quoted_values(realm in "[ -~]{0,20}", rest in " ?(realm|scope)=([a-z]{1,9}|\"[a-z:,/=]{0,9}\")") {
        let quoted = realm.replace('\\', "\\\\").replace('"', "\\\"");
        let challenge = Challenge::parse(&format!("Bearer realm=\"{quoted}\",{rest}"));
        prop_assert_eq!(&challenge.parameters["realm"], &realm);
    }

    #[test]
    fn no_password_survives(scheme in "https|ssh", password in "[A-Z]{4}[A-Z:/@%]{0,6}[A-Z]") {
        let address = format!("{scheme}://me:{password}@host/a.git");
        let said = redact::message(&format!("fatal: unable to access '{address}/'"), &address);
        let all = said + &redact::address(&address);
        prop_assert!(all.ends_with("host/a.git") && !all.contains(char::is_uppercase), "{all}");
    }

    #[test]
    fn only_the_exact_ref_is_chosen(name in "[a-z]{1,5}", ours in "[0-9a-f]{40}", other in "[0-9a-f]{40}", noise in "\\PC{0,30}") {
        let decoys = format!("{noise}\n{other}\trefs/heads/x/refs/heads/{name}\n");
        prop_assert!(git::choose(&decoys, &name).is_err());
        prop_assert_eq!(git::choose(&format!("{decoys}{ours}\trefs/heads/{name}\n"), &name), Ok(ours));
    }
}
