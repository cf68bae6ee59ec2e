//! What the probes can do, and the hooks that give each of those capabilities.

/// One of the eBPF programs, and where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// At the entry or exit of a kernel function, or at a tracepoint, as the program says.
    Trace { program: &'static str, at: &'static str },
    /// In place of the result of a `security_` function.
    Override { program: &'static str, at: &'static str },
    /// At a software perf event, on each CPU.
    MajorFaults,
}

/// One way to a capability. It takes all of its hooks.
pub struct Candidate {
    pub hooks: &'static [Hook],
    /// It reads a system call's arguments from the saved registers, which takes Linux 5.15.
    pub needs_registers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The daemon does not start without it.
    Essential,
    /// The gate is live only with all of these. None is attached under `gate = false`.
    Gate,
    /// Its absence is logged.
    Optional,
}

pub struct Capability {
    pub name: &'static str,
    pub role: Role,
    /// What follows from its absence, as the end of a sentence.
    pub without_it: &'static str,
    /// The first that the kernel takes is used.
    pub candidates: &'static [Candidate],
}

const fn trace(program: &'static str, at: &'static str) -> Hook {
    Hook::Trace { program, at }
}

const fn with(hooks: &'static [Hook]) -> Candidate {
    Candidate { hooks, needs_registers: false }
}

const HOLD_WRITE: Hook = Hook::Override { program: "hold_write", at: "security_file_permission" };

/// A program that cleans up after another comes before it, so that nothing is left in between.
pub const ALL: &[Capability] = &[
    Capability {
        name: "job_cgroups",
        role: Role::Essential,
        without_it: "a new job would not be followed from its start",
        candidates: &[with(&[trace("dismiss", "cgroup_rmdir"), trace("enrol", "cgroup_mkdir")])],
    },
    Capability {
        name: "threads",
        role: Role::Essential,
        without_it: "a job's end and its minor faults would go unseen",
        candidates: &[with(&[
            trace("thread_ends", "sched_process_exit"),
            trace("tick", "update_process_times"),
        ])],
    },
    Capability {
        name: "major_faults",
        role: Role::Essential,
        without_it: "thrashing would go unseen",
        candidates: &[with(&[Hook::MajorFaults])],
    },
    Capability {
        name: "memory_charges",
        role: Role::Essential,
        without_it: "nothing would brake a job that takes memory",
        candidates: &[with(&[trace("charge", "page_counter_try_charge")])],
    },
    Capability {
        name: "writes",
        role: Role::Essential,
        without_it: "nothing would brake a job that writes",
        candidates: &[with(&[trace("write", "generic_write_checks")])],
    },
    Capability {
        name: "mapped_writes",
        role: Role::Essential,
        without_it: "nothing would brake a job that writes through a shared mapping",
        candidates: &[with(&[trace("write_fault", "do_page_mkwrite")])],
    },
    Capability {
        name: "new_files",
        role: Role::Essential,
        without_it: "nothing would brake a job that uses up the inodes",
        candidates: &[with(&[trace("create", "security_inode_init_security")])],
    },
    Capability {
        name: "io_uring",
        role: Role::Essential,
        without_it: "the gate could hand its restart code to a job that uses io_uring",
        candidates: &[with(&[trace("uring_write", "io_write")])],
    },
    Capability {
        name: "allocations",
        role: Role::Essential,
        without_it: "nothing would brake a job that calls fallocate",
        candidates: &[with(&[
            trace("end_fallocate", "vfs_fallocate"),
            trace("mark_fallocate", "vfs_fallocate"),
        ])],
    },
    Capability {
        name: "clones",
        role: Role::Optional,
        without_it: "nothing brakes a job that overwrites its clones on XFS",
        candidates: &[with(&[trace("clone_range", "generic_remap_file_range_prep")])],
    },
    Capability {
        name: "gate_for_files",
        role: Role::Gate,
        without_it: "one huge write or fallocate is stopped only at its end",
        candidates: &[
            Candidate { hooks: &[HOLD_WRITE], needs_registers: true },
            with(&[trace("end_write", "vfs_write"), trace("mark_write", "vfs_write"), HOLD_WRITE]),
        ],
    },
    Capability {
        name: "gate_for_writev",
        role: Role::Gate,
        without_it: "one huge writev is stopped only at its end",
        candidates: &[with(&[
            trace("end_writev", "vfs_writev"),
            trace("mark_writev", "vfs_writev"),
        ])],
    },
    Capability {
        name: "gate_for_mappings",
        role: Role::Gate,
        without_it: "one huge MAP_POPULATE is stopped only at its end",
        candidates: &[with(&[
            Hook::Override { program: "hold_mmap", at: "security_mmap_file" },
            trace("mark_mmap", "vm_mmap_pgoff"),
        ])],
    },
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_table_names_exactly_the_programs_that_there_are() {
        let object = aya_obj::Object::parse(crate::probes::OBJECT).unwrap();
        let candidates = ALL.iter().flat_map(|capability| capability.candidates);
        let listed = candidates.flat_map(|candidate| candidate.hooks).map(|hook| match hook {
            Hook::Trace { program, .. } | Hook::Override { program, .. } => *program,
            Hook::MajorFaults => "major_faults",
        });
        let compiled = object.programs.keys().map(String::as_str);
        assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(compiled));
    }
}
