//! `accelrun completions`: prints a shell's completion script.

use accelrun_sys::Error;
use clap::Args;

use crate::output;

#[derive(Args)]
#[command(after_help = "\
Examples:
  source <(accelrun completions bash)")]
pub struct Flags {
    shell: clap_complete::Shell,
}

pub fn run(mut program: clap::Command, args: &Flags) -> Result<(), Error> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "accelrun", &mut script);
    output::text(&String::from_utf8_lossy(&script))
}
