//! `check-config`: the settings in effect, as a file that would give the same ones.

use std::io::{self, Write};

use anyhow::Result;

use crate::config::{
    Config, DEFAULT_DISK_RESERVE, DEFAULT_MEMORY_RESERVE, DEFAULT_RESERVE_PERCENT, DefaultReserve,
    Size, SizeOrShare, Source,
};
use crate::measure::filesystem;
use crate::measure::node_memory;
use crate::model::{Bytes, Reserve};
use crate::scheduler;

pub async fn show(source: &Source) -> Result<()> {
    let config = source.load()?;
    if let Some(SizeOrShare::Size(reserve)) = config.memory.reserve {
        let total = node_memory::total()?;
        judge(reserve, total, config.memory.reserve_of(total, 0))?;
    }
    if let Some(SizeOrShare::Size(reserve)) = config.disk.reserve {
        let site = scheduler::new(&config.scheduler)?.site().await;
        // On a machine that is no execute node, there is nothing to compare it with.
        for directory in site.map(|site| site.execute).unwrap_or_default() {
            if let Ok(space) =
                filesystem::holding(&directory).and_then(|found| filesystem::space(&found))
            {
                let total = Bytes(space.bytes.total);
                judge(reserve, total, config.disk.reserve_of(total, 0))?;
            }
        }
    }
    Ok(write!(io::stdout(), "{}", describe(&config)?)?)
}

/// The file may be meant for larger nodes, so a reserve that this one could hold is let through.
fn judge(Size(reserve): Size, total: Bytes, outcome: Result<Reserve>) -> Result<()> {
    match outcome {
        Err(error) if reserve > total => return Err(error),
        Err(error) => eprintln!("condor-watchdog: on this machine, `run` would say: {error:#}"),
        Ok(_) => {}
    }
    Ok(())
}

/// Defaults that no value can express appear as comments.
fn describe(config: &Config) -> Result<String> {
    let reserve = |DefaultReserve { least, most, for_each_cpu }| {
        let [least, most, each] = [least, most, for_each_cpu].map(Size);
        format!(
            "{DEFAULT_RESERVE_PERCENT}%, kept between {least} and {most}, or {each} for each CPU if that is more"
        )
    };
    let (memory, disk) = (&config.memory, &config.disk);
    let share = "the partition's usable size over the cores that it serves";
    let defaults = [
        ("memory", "per_core", memory.per_core.is_none(), "none".into()),
        ("memory", "job_limit", memory.job_limit.is_none(), "none".into()),
        ("memory", "reserve", memory.reserve.is_none(), reserve(DEFAULT_MEMORY_RESERVE)),
        (
            "memory",
            "lenient",
            memory.lenient.is_none(),
            "true for enable, false for condor-config".into(),
        ),
        ("memory", "overcommit", memory.overcommit.is_none(), "none".into()),
        ("disk", "per_core", disk.per_core.is_none(), share.into()),
        ("disk", "job_limit", disk.job_limit.is_none(), "none".into()),
        ("disk", "reserve", disk.reserve.is_none(), reserve(DEFAULT_DISK_RESERVE)),
        ("metrics", "textfile", config.metrics.textfile.is_none(), "none".into()),
        ("metrics", "listen", config.metrics.listen.is_none(), "none".into()),
    ];
    let unset = [
        ("hold_after", config.hold_after.is_none()),
        ("max_time_over", config.max_time_over.is_none()),
    ];
    let unset =
        unset.iter().filter(|(_, is_unset)| *is_unset).map(|(key, _)| format!("# {key}: none\n"));
    let mut text = unset.collect::<String>() + &toml::to_string(config)?;
    for (section, key, _, meaning) in defaults.into_iter().filter(|(_, _, is_unset, _)| *is_unset) {
        let heading = format!("[{section}]\n");
        text = text.replacen(&heading, &format!("{heading}# {key}: {meaning}\n"), 1);
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_printout_names_the_defaults_and_reads_back_the_same() {
        let config: Config = toml::from_str("[disk]\njob_limit = '1.5gb'").unwrap();
        let text = describe(&config).unwrap();
        assert!(text.contains("\n# reserve: 5%, kept between 256 MiB and 8 GiB"), "{text}");
        assert!(text.contains("job_limit = \"1536 MiB\""), "{text}");
        assert_eq!(toml::from_str(&text), Ok(config));
    }
}
