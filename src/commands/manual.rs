//! Shell completions and man pages, from the command line's own definition.

use std::path::Path;

pub fn completions(mut command: clap::Command, shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ebb", &mut script);
    crate::output::print(String::from_utf8(script)?)
}

pub fn man_pages(command: clap::Command, folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(command, folder)?)
}
