//! A stand-in for HTCondor, whose real startd cannot start 100 jobs a second.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command, Stdio};

use anyhow::Result;

use crate::machine::EXECUTE;

const BASE: &str = "/sys/fs/cgroup/htcondor";
/// It comes before the real tools on the PATH.
const TOOLS: &str = "/usr/local/bin";
const QUERIES: &str = "/run/startd-queries";

/// Each cgroup under the base is a busy slot. Returns the relay.
pub fn install() -> Result<Child> {
    fs::create_dir(BASE)?;
    fs::write(format!("{BASE}/cgroup.subtree_control"), "+memory")?;
    fs::write("/run/startd-address", "<stand-in>\n")?;
    fs::write(QUERIES, "")?;
    let settings = format!(
        "echo 'BASE_CGROUP = htcondor\nEXECUTE = {EXECUTE}\nSTARTD_ADDRESS_FILE = /run/startd-address'"
    );
    let ads = format!(
        r#"echo >> {QUERIES}
        columns=$(printf '%s\n' "$@" | sed -n 's/.*unparse(\([A-Za-z]*\)).*/\1/p')
        ls {BASE} | awk -F '[_@]' -v columns="$(echo $columns)" -v now="$(date +%s)" '
            function show(  count, names, at) {{
                count = split(columns, names, " ")
                for (at = 1; at <= count; at++) printf "%s%s", ad[names[at]], at < count ? "\t" : "\n"
            }}
            BEGIN {{
                ad["SlotID"] = ad["Cpus"] = 1; ad["Memory"] = 512; ad["Disk"] = 51200
                ad["Name"] = "\"slot1@node\""; ad["WatchdogHeartbeat"] = now; show()
            }}
            /@node$/ {{
                ad["Name"] = "\"slot1_" $4 "@node\""; ad["JobStart"] = 1
                ad["JobId"] = ad["GlobalJobId"] = "\"" $4 "\""; show()
            }}'"#
    );
    let scripts =
        [("config_val", &*settings), ("status", &ads), ("update_machine_ad", "cat > /dev/null")];
    for (name, script) in scripts {
        let path = format!("{TOOLS}/condor_{name}");
        fs::write(&path, format!("#!/bin/sh\n{script}\n"))?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    symlink("/bin/sh", format!("{TOOLS}/condor_starter"))?;
    Ok(Command::new("condor-watchdog").arg("relay").stdout(Stdio::null()).spawn()?)
}

/// Returns a process that passes for its starter, its cgroup and its scratch directory.
pub fn start_job(job: &str) -> Result<(Child, String, String)> {
    let mut starter = Command::new(format!("{TOOLS}/condor_starter"));
    starter.args(["-c", "read nothing", "-a", &format!("slot1_{job}")]).stdin(Stdio::piped());
    let starter = starter.spawn()?;
    let scratch = format!("{EXECUTE}/dir_{}", starter.id());
    Ok((starter, format!("{BASE}/condor_scratch_slot1_{job}@node"), scratch))
}

pub fn queries() -> Result<u64> {
    Ok(fs::metadata(QUERIES)?.len())
}
