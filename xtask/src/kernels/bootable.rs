//! Turns an unpacked kernel into the files that a guest boots from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::setup;

/// What a guest needs to mount its first disk. ext4 asks for its checksum only then.
const EARLY_MODULES: [&str; 3] = ["crc32c", "nvme", "ext4"];

/// Returns a new directory beside `tree`, laid out as `Kernel::directory` says.
pub fn make(shell: &Shell, tree: &Path) -> Result<PathBuf> {
    let base = if tree.join("lib/modules").exists() { tree.to_owned() } else { tree.join("usr") };
    let modules = base.join("lib/modules");
    let [own] = &shell.read_dir(&modules).unwrap_or_default()[..] else {
        bail!("the packages must hold the modules of exactly one kernel");
    };
    let release = own.file_name().context("the modules have no release")?;
    let in_boot = tree.join(format!("boot/vmlinuz-{}", release.display()));
    let vmlinuz = [own.join("vmlinuz"), in_boot].into_iter().find(|path| path.is_file());
    let vmlinuz = vmlinuz.context("the packages hold no vmlinuz: on EL, kernel-core has it")?;

    let made = shell.create_dir(tree.with_file_name("made"))?;
    shell.copy_file(vmlinuz, made.join("vmlinuz"))?;
    cmd!(shell, "depmod --basedir {base} {release}").quiet().run()?;
    let mut early: Vec<PathBuf> = Vec::new();
    for name in EARLY_MODULES {
        let query = cmd!(
            shell,
            "modprobe --config /dev/null --dirname {base} --set-version {release} --show-depends {name}"
        );
        let needed = match query.quiet().ignore_stderr().read() {
            Err(_) if name == "crc32c" => continue,
            other => other.with_context(|| {
                format!("the packages lack {name}: add the one with the modules")
            })?,
        };
        for file in needed
            .lines()
            .filter_map(|line| line.strip_prefix("insmod "))
            .map(|file| file.trim().into())
        {
            if !early.contains(&file) {
                early.push(file);
            }
        }
    }
    for (index, file) in early.iter().enumerate() {
        shell.write_file(made.join(format!("early/{index:03}.ko")), unpacked(shell, file)?)?;
    }
    cmd!(shell, "mke2fs -q -t ext4 -d {modules} {made}/modules.img 2G").quiet().run()?;
    Ok(made)
}

fn unpacked(shell: &Shell, module: &Path) -> Result<Vec<u8>> {
    let (program, package) = match module.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => ("xz", "xz-utils"),
        Some("zst") => ("zstd", "zstd"),
        Some("gz") => ("gzip", "gzip"),
        _ => return Ok(shell.read_binary_file(module)?),
    };
    setup::programs(shell, &[(program, package)])?;
    Ok(cmd!(shell, "{program} --decompress --stdout {module}").quiet().output()?.stdout)
}
