//! Packs the binary as a `.deb` and an `.rpm`, and installs it from the packaged crates.
//!
//! `cargo-deb` and `cargo-generate-rpm` do not fit. A fresh machine would have to compile some 70
//! and 220 crates for them, and each wants its own list of files in place of the one in `lay_out`.
//! The scripts would stay too, so there would be no less to keep.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::host::{Host, announce};
use crate::{build, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LAST_RELEASE: &str = "a9c63dd";
const SOURCES: &str = "watchdog/packaging";
const CONFIG: &str = "/etc/condor-watchdog/config.toml";

/// Leaves the two packages in `into`, and returns their paths.
pub fn build(host: &Host, binary: &Path, into: &Path) -> Result<[PathBuf; 2]> {
    announce("Making the packages");
    let shell = host.shell()?;
    setup::programs(&shell, &[("dpkg-deb", "dpkg"), ("rpmbuild", "rpm")])?;
    let work = tempfile::tempdir_in(host.target())?;
    let (work, tree) = (work.path(), work.path().join("tree"));
    lay_out(&shell, binary, &tree, &shell.create_dir(work.join("manuals"))?)?;

    let rpm = format!("condor-watchdog-{VERSION}-1.x86_64.rpm");
    let macros = [
        format!("_topdir {}", work.display()),
        format!("_dbpath {}/database", work.display()),
        format!("_rpmdir {}", into.display()),
        format!("_rpmfilename {rpm}"),
        "_buildhost localhost".into(),
        format!("tree {}", tree.display()),
        format!("product_version {VERSION}"),
    ];
    cmd!(shell, "rpmbuild --quiet -bb {SOURCES}/condor-watchdog.spec")
        .args(macros.iter().flat_map(|it| ["--define", it]))
        .quiet()
        .run()?;

    let zsh = tree.join("usr/share/zsh");
    cmd!(shell, "mv {zsh}/site-functions {zsh}/vendor-completions").quiet().run()?;
    let (deb, control) =
        (into.join(format!("condor-watchdog_{VERSION}-1_amd64.deb")), tree.join("DEBIAN"));
    cmd!(shell, "cp -r {SOURCES}/deb {control}").quiet().run()?;
    let fields = shell.read_file(control.join("control"))?;
    shell.write_file(control.join("control"), format!("{fields}Version: {VERSION}-1\n"))?;
    shell.write_file(control.join("conffiles"), format!("{CONFIG}\n"))?;
    cmd!(shell, "chmod -R u=rwX,go=rX {tree}").quiet().run()?;
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip -z6 --build {tree} {deb}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok([deb, into.join(rpm)])
}

fn lay_out(shell: &Shell, binary: &Path, tree: &Path, manuals: &Path) -> Result<()> {
    cmd!(shell, "{binary} manuals {manuals}").quiet().run()?;
    let put = |from: &Path, to: &str| {
        let to = tree.join(to.trim_start_matches('/'));
        shell.create_dir(to.with_file_name(""))?;
        shell.copy_file(from, to)
    };
    put(binary, "/usr/bin/condor-watchdog")?;
    shell.create_dir(tree.join("etc/condor-watchdog/conf.d"))?;
    put(Path::new("LICENSE"), "/usr/share/doc/condor-watchdog/copyright")?;
    put(Path::new("watchdog-ebpf/LICENSE-MIT"), "/usr/share/doc/condor-watchdog/copyright.ebpf")?;
    for (from, to) in [
        ("config.toml", CONFIG),
        ("condor-watchdog.service", "/usr/lib/systemd/system/condor-watchdog.service"),
        (
            "condor-watchdog-keeper.service",
            "/usr/lib/systemd/system/condor-watchdog-keeper.service",
        ),
        ("alerts.yml", "/usr/share/condor-watchdog/alerts.yml"),
        ("dashboard.json", "/usr/share/condor-watchdog/dashboard.json"),
        ("next-steps.txt", "/usr/share/condor-watchdog/next-steps.txt"),
    ] {
        put(&Path::new(SOURCES).join(from), to)?;
    }
    for file in [shell.read_dir("docs")?, shell.read_dir(manuals)?].concat() {
        let name = file.file_name().context("a file has no name")?.to_string_lossy();
        let place = match name.rsplit('.').next() {
            Some("md" | "svg") => format!("doc/condor-watchdog/{name}"),
            Some("1") => format!("man/man1/{name}"),
            Some("bash") => "bash-completion/completions/condor-watchdog".into(),
            Some("fish") => format!("fish/vendor_completions.d/{name}"),
            _ => format!("zsh/site-functions/{name}"),
        };
        put(&file, &format!("/usr/share/{place}"))?;
    }
    cmd!(shell, "gzip -9nr {tree}/usr/share/man").quiet().run()?;
    Ok(cmd!(shell, "chmod -R u=rwX,go=rX {tree}").quiet().run()?)
}

/// The `.deb` of the last release, made by that commit's own xtask, once.
pub fn last_release(host: &Host) -> Result<PathBuf> {
    let cached = host.cache.join(format!("condor-watchdog-{LAST_RELEASE}.deb"));
    if cached.exists() {
        return Ok(cached);
    }
    announce(format!("Building the package of {LAST_RELEASE} (a few minutes)"));
    let (shell, work) = (host.shell()?, tempfile::tempdir_in(&host.cache)?);
    let archive = work.path().join("source.tar");
    cmd!(shell, "git archive --output {archive} {LAST_RELEASE}").quiet().run()?;
    shell.change_dir(work.path());
    cmd!(shell, "tar -xf {archive}").quiet().run()?;
    let made = cmd!(shell, "cargo xtask dist").env_remove("CARGO_TARGET_DIR").read()?;
    let deb = made.lines().find(|file| file.ends_with(".deb")).context("it made no .deb")?;
    std::fs::rename(deb, &cached)?;
    Ok(cached)
}

/// Does what `cargo install condor-watchdog` would, from the crates as they would be published.
pub fn install_from_crates(host: &Host) -> Result<PathBuf> {
    let (shell, target) = (host.shell()?, host.target());
    cmd!(
        shell,
        "cargo package --no-verify --allow-dirty -p condor-watchdog-ebpf -p condor-watchdog"
    )
    .env("CARGO_TARGET_DIR", &target)
    .run()?;
    // Outside the checkout, where nothing of the workspace can be found.
    let unpacked = tempfile::tempdir()?;
    let (unpacked, root) = (unpacked.path(), target.join("from-crates"));
    for name in ["condor-watchdog-ebpf", "condor-watchdog"] {
        cmd!(shell, "tar -C {unpacked} -xf {target}/package/{name}-{VERSION}.crate").run()?;
    }
    let ebpf = unpacked.join(format!("condor-watchdog-ebpf-{VERSION}"));
    let patch = format!("patch.crates-io.condor-watchdog-ebpf.path={ebpf:?}");
    let install = cmd!(shell, "cargo install --force --root {root} --config {patch}")
        .arg("--path")
        .arg(unpacked.join(format!("condor-watchdog-{VERSION}")));
    build::statically(host, install).run()?;
    Ok(root.join("bin/condor-watchdog"))
}
