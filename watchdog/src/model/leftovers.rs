//! What a job has made that outlasts it. The watchdog only names it, and never deletes it.

use std::fmt;

use super::{Bytes, Text};

const MOST_NAMED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leftover {
    pub name: Text,
    pub size: Bytes,
    /// The shell command that would free it.
    pub command: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leftovers {
    pub bytes: u64,
    pub count: u64,
    /// The largest first.
    named: Vec<Leftover>,
}

impl Leftover {
    /// The command will be pasted into root's shell, so it has the path only if that is plain.
    /// `on` is any path on the same filesystem.
    pub fn file(path: &[u8], number: u64, size: Bytes, on: &str) -> Self {
        let name = Text::new(path);
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
        let is_usable = path.len() > 1 && path[0] == b'/' && path.iter().all(is_plain);
        let command = if is_usable && name.as_str().as_bytes() == path {
            format!("rm {name}")
        } else {
            format!("find $(stat -c %m {on}) -xdev -inum {number} -delete")
        };
        Self { name, size, command }
    }
}

impl Leftovers {
    /// `describe` is called only for one of the largest so far.
    pub fn add(&mut self, size: Bytes, describe: impl FnOnce() -> Option<Leftover>) {
        self.bytes += size.0;
        self.count += 1;
        let place = self.named.partition_point(|known| known.size >= size);
        if place < MOST_NAMED
            && size.0 > 0
            && let Some(leftover) = describe()
        {
            self.named.truncate(MOST_NAMED - 1);
            self.named.insert(place, leftover);
        }
    }
}

impl fmt::Display for Leftovers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} will stay after it has gone.", Bytes(self.bytes))?;
        for Leftover { name, size, command } in &self.named {
            write!(f, " To free {name} ({size}): `{command}`.")?;
        }
        match self.count - self.named.len() as u64 {
            0 => Ok(()),
            rest => write!(f, " There are {rest} more."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reaches_the_command_only_if_it_is_plain() {
        let command = |path: &str| Leftover::file(path.as_bytes(), 7, Bytes(1), "/x").command;
        assert_eq!(command("/x/tmp/out-1.dat"), "rm /x/tmp/out-1.dat");
        let long = format!("/{}", "a".repeat(200));
        for odd in ["/x/a b", "/x/$(reboot)", "/x/a;b", "/x/*", "-rf", "/", "", &long] {
            assert_eq!(command(odd), "find $(stat -c %m /x) -xdev -inum 7 -delete", "{odd}");
        }
    }

    #[test]
    fn the_largest_are_named_and_the_rest_are_counted() {
        let mut all = Leftovers::default();
        for size in [1, 5, 2, 4, 3].map(Bytes) {
            all.add(size, || Some(Leftover::file(format!("/{}", size.0).as_bytes(), 0, size, "/")));
        }
        assert_eq!(
            all.to_string(),
            "15 B will stay after it has gone. To free /5 (5 B): `rm /5`. To free /4 (4 B): \
             `rm /4`. To free /3 (3 B): `rm /3`. There are 2 more."
        );
    }
}
