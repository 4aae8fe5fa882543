//! The list of vendors. Each has one module, which implements [`Backend`].

mod amd;
mod ascend;
mod biren;
mod cpu;
mod gaudi;
mod neuron;
pub(crate) mod nvidia;
mod tpu;
mod xpu;

use accelrun_core::model::device::Vendor;

use crate::backend::Backend;

/// Of two vendors with equal pools, the earlier one is chosen.
pub(crate) static BACKENDS: [&dyn Backend; Vendor::ALL.len()] = [
    &nvidia::Nvidia,
    &amd::Amd,
    &neuron::Neuron,
    &xpu::Xpu,
    &gaudi::Gaudi,
    &ascend::Ascend,
    &biren::Biren,
    &tpu::Tpu,
    &cpu::Cpu,
];

pub(crate) fn backend(vendor: Vendor) -> &'static dyn Backend {
    let listed = BACKENDS.iter().find(|backend| backend.vendor() == vendor);
    *listed.expect("every vendor is in the list")
}
