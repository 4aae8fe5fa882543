//! The public API, driven against made-up machines: a root folder, and scripts for tools.

mod amd;
mod choice;
mod cpu;
mod gaudi;
mod machine;
mod masks;
mod neuron;
mod nvidia;
mod others;
mod properties;
mod rigs;
mod tools;
mod xpu;
