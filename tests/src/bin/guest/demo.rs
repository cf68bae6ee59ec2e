//! The demo: one honest job and two runaways, as an admin and an owner see them.

use anyhow::Result;

use crate::machine::{Machine, sh};
use crate::scenarios::packages::with_a_pool;
use crate::scenarios::runaway::Resource::{Disk, Memory};
use crate::stage::{Spec, as_owner};

pub fn show(machine: &mut Machine) -> Result<()> {
    println!(
        "Starting a stock HTCondor node: 2 GiB of memory, swap on, a 1 GiB execute partition."
    );
    let mut stage = with_a_pool(machine, "", "")?;
    admin("dpkg -i /mnt/*.deb")?;
    admin("condor-watchdog enable")?;
    stage.has_service = true;
    stage.promises.no_swap_at_all = true;
    println!("\nSubmitting an honest job, a memory runaway and a disk runaway.");
    let honest = stage.submit(&Spec::new("honest", "hold:1000 work-appending").memory(1100))?;
    let memory = stage.submit(&Spec::new("memory", "wait hold-small"))?;
    let disk = stage.submit(&Spec::new("disk", "wait append"))?;
    [&honest, &memory, &disk].into_iter().try_for_each(|job| stage.ready(job))?;
    admin("condor-watchdog status")?;

    println!("\nJob {} now allocates without end.", memory.id);
    memory.go();
    Memory.is_held(&mut stage, &memory, &[])?;
    // Its writes fill the page cache, and at the default swappiness idle daemons may then swap.
    stage.promises.no_swap_at_all = false;
    println!("Job {} now writes without end.", disk.id);
    disk.go();
    Disk.is_held(&mut stage, &disk, &[])?;
    admin("condor-watchdog events")?;
    admin(&format!("condor-watchdog explain {}", memory.id))?;

    stage.finishes_untouched(&honest)?;
    let lowest = stage.monitor.lowest();
    println!(
        "\nThe honest job completed, and was never paused. The node kept {} MiB of memory and {} MiB of disk.",
        lowest.memory >> 20,
        lowest.disk >> 20
    );
    println!("\nowner$ condor_q -held\n{}", as_owner("condor_q -held -wide")?.trim_start());
    Ok(())
}

fn admin(command: &str) -> Result<()> {
    println!("\nadmin# {command}\n{}", sh(command)?);
    Ok(())
}
