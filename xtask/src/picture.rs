//! `cargo xtask picture`: draws what `top` shows in a guest, for the README.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::guest::{Guest, Payload};
use crate::host::Host;

const PICTURE: &str = "docs/top.svg";

pub fn take(host: &Host, binary: Option<PathBuf>) -> Result<()> {
    let guest = Guest::REFERENCE;
    let (logs, limit) = (host.target().join("logs/picture"), Duration::from_mins(10));
    let mut screen = String::new();
    let finished = Payload::for_guest(host, guest, binary)?.run(
        host,
        guest,
        &["picture"],
        limit,
        &logs,
        |line| screen += &format!("{line}\n"),
    )?;
    ensure!(finished, "there is no picture:\n{screen}");
    let picture = anstyle_svg::Term::new().render_svg(&screen);
    Ok(host.shell()?.write_file(PICTURE, picture)?)
}
