//! Reads what finished jobs have requested and used, from a saved `condor_history -json`.

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::job_record::{COMPLETED, JobRecord};
use crate::model::{Bytes, Footprint, Program};

const WANTED: [&str; 15] = [
    "JobStatus",
    "EnteredCurrentStatus",
    "CompletionDate",
    "User",
    "Owner",
    "Cmd",
    "RequestCpus",
    "CpusProvisioned",
    "RequestMemory",
    "MemoryProvisioned",
    "WatchdogMemoryUsage",
    "MemoryUsage",
    "ResidentSetSize",
    "RemoteWallClockTime",
    "LastRemoteWallClockTime",
];
/// No slot has more, and sums of such figures cannot overflow.
const MOST_MIB: f64 = 1e9;

impl JobRecord {
    /// `None` unless it has completed, and has its request, its peak and its time.
    pub fn footprint(&self) -> Option<Footprint> {
        let first_of =
            |names: &[&str]| names.iter().find_map(|it| self.figure(it).filter(|&it| it > 0.0));
        let size = |mib: f64| (mib < MOST_MIB).then(|| Bytes::mib(mib.ceil() as u64).0);
        // In a real ad, `MemoryUsage` is an expression of `ResidentSetSize`.
        let resident = || Some(self.figure("ResidentSetSize")? / 1024.0);
        let peak =
            self.figure("WatchdogMemoryUsage").or(self.figure("MemoryUsage")).or_else(resident)?;
        let footprint = Footprint {
            program: Program {
                owner: self.text(if self.0["User"].is_string() { "User" } else { "Owner" }),
                executable: self.text("Cmd"),
                request: size(first_of(&["MemoryProvisioned", "RequestMemory"])?)?,
            },
            cores: first_of(&["CpusProvisioned", "RequestCpus"]).unwrap_or(1.0).ceil() as u32,
            peak: size(peak)?,
            seconds: self
                .figure("LastRemoteWallClockTime")
                .or(self.figure("RemoteWallClockTime"))?,
        };
        self.figure("JobStatus")
            .is_none_or(|status| status as u64 == COMPLETED)
            .then_some(footprint)
    }

    /// In seconds since 1970.
    pub fn ended(&self) -> Option<u64> {
        let times = ["CompletionDate", "EnteredCurrentStatus"].map(|name| self.count(name));
        times.into_iter().find(|&time| time > 0)
    }
}

/// Calls `take` with each ad, and holds only one at a time. Several lists in a row will do, as will
/// one ad a line.
pub fn read(file: impl Read, mut take: impl FnMut(&JobRecord)) -> Result<()> {
    let text = DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(file);
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    while json.end().is_err() {
        Ads(&mut take).deserialize(&mut json)?;
    }
    Ok(())
}

/// One ad, or a list of them.
struct Ads<'a>(&'a mut dyn FnMut(&JobRecord));

impl<'de> DeserializeSeed<'de> for Ads<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Ads<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of job ads")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(Ads(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut attributes: A) -> Result<(), A::Error> {
        let mut ad = Map::new();
        while let Some(name) = attributes.next_key::<String>()? {
            let Some(name) = WANTED.iter().find(|wanted| wanted.eq_ignore_ascii_case(&name)) else {
                attributes.next_value::<IgnoredAny>()?;
                continue;
            };
            // A user can nest a value deeper than a parser goes, which must cost only that value.
            let source = attributes.next_value::<Box<RawValue>>()?;
            ad.insert(name.to_string(), Value::deserialize(&*source).unwrap_or_default());
        }
        (self.0)(&JobRecord(ad.into()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AD: &str = r#"{"Owner": "ann", "Cmd": "sim", "RequestMemory": 9, "MemoryUsage": 3, "RemoteWallClockTime": 60}"#;

    /// The peak of each in MiB.
    fn peaks(file: &[u8]) -> Result<Vec<Option<u64>>> {
        let mut peaks = Vec::new();
        read(file, |job| peaks.push(job.footprint().map(|it| it.peak >> 20))).map(|()| peaks)
    }

    #[test]
    fn a_history_reads_the_same_however_it_was_saved() {
        let list = format!("[\r\n{AD},\r\n{AD}\r\n]\r\n");
        let wide = "\u{feff}".encode_utf16().chain(list.encode_utf16()).flat_map(u16::to_le_bytes);
        let latin1 = list
            .replace("ann", "ann~")
            .bytes()
            .map(|it| if it == b'~' { 0xe9 } else { it })
            .collect();
        for file in [
            format!("\u{feff}{list}").into_bytes(),
            format!("[{AD}]\n[{AD}]").into_bytes(),
            format!("{AD}\n{AD}\n").to_lowercase().into_bytes(),
            wide.collect(),
            latin1,
        ] {
            assert_eq!(peaks(&file).unwrap(), [Some(3); 2]);
        }
    }

    #[test]
    fn an_expression_gives_way_to_the_figure_behind_it_and_a_bad_ad_costs_no_other() {
        let real =
            AD.replace(": 3", r#": "\/Expr(ResidentSetSize / 1024)\/", "ResidentSetSize": 5000"#);
        let deep = AD.replace(": 3", &format!(": {}{}", "[".repeat(500), "]".repeat(500)));
        let removed = AD.replace('}', r#", "JobStatus": 3}"#);
        let file = format!("[{real}, {deep}, {removed}, {{}}, {AD}]");
        assert_eq!(peaks(file.as_bytes()).unwrap(), [Some(5), None, None, None, Some(3)]);
    }

    #[test]
    fn anything_else_is_an_error() {
        for file in ["ID OWNER SUBMITTED", "[1, 2]", &format!("[{AD}, {{")] {
            assert!(peaks(file.as_bytes()).is_err(), "{file}");
        }
    }
}
