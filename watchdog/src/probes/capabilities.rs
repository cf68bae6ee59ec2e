//! What the probes can do, and the hooks that give each of those capabilities.

use crate::model::Capability::{self, *};

/// One of the eBPF programs, and where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// At the entry or exit of a kernel function, a tracepoint or a hook of the LSM, as the program says.
    Trace { program: &'static str, at: &'static str },
    /// In place of the result of a `security_` function or a system call. It is left out on a kernel
    /// that lacks the function `only_with`.
    Override { program: &'static str, at: &'static str, only_with: Option<&'static str> },
    /// At a software perf event, on each CPU.
    MajorFaults,
}

/// One way to a capability. It takes all of its hooks.
pub struct Candidate {
    pub hooks: &'static [Hook],
    pub needs: Option<Feature>,
    /// What later rows can rely on, once this one is attached.
    pub gives: Option<Feature>,
}

/// Something that is true of a kernel or not, whatever its version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// A program can read a system call's arguments from the saved registers, as from Linux 5.15.
    Registers,
    /// `/proc/kallsyms` has the addresses of the node's page counters.
    CounterAddresses,
    NoIoUring,
    /// A program can take the place of a system call, as on EL9 and Ubuntu.
    ErrorInjection,
    /// The kernel can preempt lazily, as from Linux 6.13, and the BPF LSM is on.
    LsmAndLazyPreemption,
    /// These two say where the gate for files has been attached.
    GateAtSystemCalls,
    GateAtPermission,
}

pub struct Row {
    pub capability: Capability,
    /// It is left out unless the kernel has given these, which come earlier.
    pub builds_on: &'static [Capability],
    /// None of these is attached under `gate = false`.
    pub is_for_the_gate: bool,
    /// What follows from its absence, as the end of a sentence.
    pub without_it: &'static str,
    pub fix: &'static str,
    /// The first that the kernel takes is used.
    pub candidates: &'static [Candidate],
}

const fn trace(program: &'static str, at: &'static str) -> Hook {
    Hook::Trace { program, at }
}

const fn with(hooks: &'static [Hook]) -> Candidate {
    Candidate { hooks, needs: None, gives: None }
}

const fn given(feature: Feature, hooks: &'static [Hook]) -> Candidate {
    Candidate { needs: Some(feature), ..with(hooks) }
}

const fn hold(program: &'static str, at: &'static str) -> Hook {
    Hook::Override { program, at, only_with: None }
}

/// A kernel that takes one 32-bit call has to give them all.
const fn hold_32_bit(program: &'static str, at: &'static str) -> Hook {
    Hook::Override { program, at, only_with: Some("__ia32_sys_write") }
}

const fn hold_if_there(program: &'static str, at: &'static str) -> Hook {
    Hook::Override { program, at, only_with: Some(at) }
}

const HOLD_WRITE: Hook = hold("hold_write", "security_file_permission");
const HOLD_FILE_CALLS: &[Hook] = &[
    hold("hold_write_call", "__x64_sys_write"),
    hold("hold_write_call", "__x64_sys_pwrite64"),
    hold("hold_fallocate_call", "__x64_sys_fallocate"),
    hold("hold_ioctl", "security_file_ioctl"),
    hold_if_there("hold_ioctl", "security_file_ioctl_compat"),
    hold_32_bit("hold_write_call", "__ia32_sys_write"),
    hold_32_bit("hold_write_call", "__ia32_sys_ia32_pwrite64"),
    hold_32_bit("hold_fallocate_call", "__ia32_sys_ia32_fallocate"),
];
const HOLD_WRITEV_CALLS: &[Hook] = &[
    hold("hold_writev_call", "__x64_sys_writev"),
    hold("hold_writev_call", "__x64_sys_pwritev"),
    hold("hold_writev_call", "__x64_sys_pwritev2"),
    hold_32_bit("hold_writev_call", "__ia32_sys_writev"),
    hold_32_bit("hold_writev_call", "__ia32_compat_sys_pwritev"),
    hold_32_bit("hold_writev_call", "__ia32_compat_sys_pwritev2"),
    // Only these two x32 calls have functions of their own.
    hold_if_there("hold_writev_call", "__x64_compat_sys_pwritev64"),
    hold_if_there("hold_writev_call", "__x64_compat_sys_pwritev64v2"),
];

const USUAL: Row = Row {
    capability: JobCgroups,
    builds_on: &[],
    is_for_the_gate: false,
    without_it: "",
    fix: "Boot a kernel with CONFIG_BPF_EVENTS and CONFIG_FUNCTION_TRACER, without \
          lockdown=confidentiality, and set kernel.ftrace_enabled = 1.",
    candidates: &[],
};
const IF_INLINED: &str =
    "A compiler may have inlined that function. Boot another build of this kernel.";

/// A program that cleans up after another comes before it, so that nothing is left in between.
pub const ALL: &[Row] = &[
    Row {
        capability: JobCgroups,
        without_it: "a new job is braked only from its second second on",
        candidates: &[with(&[trace("dismiss", "cgroup_rmdir"), trace("enrol", "cgroup_mkdir")])],
        ..USUAL
    },
    Row {
        capability: Threads,
        without_it: "minor faults are counted late, and there is no gate",
        candidates: &[with(&[
            trace("thread_ends", "sched_process_exit"),
            trace("tick", "update_process_times"),
        ])],
        ..USUAL
    },
    Row {
        capability: MajorFaults,
        without_it: "thrashing is seen only if it swaps",
        fix: "Boot a kernel with CONFIG_PERF_EVENTS, and allow the daemon perf_event_open.",
        candidates: &[with(&[Hook::MajorFaults])],
        ..USUAL
    },
    Row {
        capability: MemoryCharges,
        without_it: "nothing brakes a job that takes memory",
        candidates: &[with(&[trace("charge", "page_counter_try_charge")])],
        ..USUAL
    },
    Row {
        capability: PageCounters,
        without_it: "nothing brakes a job that takes memory",
        fix: "Set kernel.kptr_restrict to 0 or 1, on a kernel with CONFIG_KALLSYMS_ALL.",
        candidates: &[given(Feature::CounterAddresses, &[])],
        ..USUAL
    },
    Row {
        capability: Writes,
        without_it: "nothing brakes a job that writes",
        candidates: &[with(&[trace("write", "generic_write_checks")])],
        ..USUAL
    },
    Row {
        capability: MappedWrites,
        without_it: "nothing brakes a job that writes through a shared mapping",
        fix: IF_INLINED,
        candidates: &[
            with(&[trace("write_fault", "do_page_mkwrite")]),
            with(&[trace("dirtied_page", "fault_dirty_shared_page")]),
        ],
        ..USUAL
    },
    Row {
        capability: NewFiles,
        without_it: "nothing brakes a job that makes files, links or attributes, and its files \
                     outside its scratch directory are not found",
        fix: "Boot a kernel with CONFIG_SECURITY.",
        candidates: &[with(&[
            trace("create", "security_inode_init_security"),
            trace("link", "security_inode_link"),
            trace("set_attribute", "security_inode_post_setxattr"),
        ])],
        ..USUAL
    },
    Row {
        capability: Allocations,
        without_it: "nothing brakes or holds a job that calls fallocate",
        candidates: &[with(&[
            trace("end_fallocate", "vfs_fallocate"),
            trace("mark_fallocate", "vfs_fallocate"),
        ])],
        ..USUAL
    },
    Row {
        capability: Clones,
        without_it: "nothing brakes a job that overwrites its clones on XFS",
        fix: "Make the partition with `mkfs.xfs -m reflink=0`, or use ext4.",
        candidates: &[with(&[trace("clone_range", "generic_remap_file_range_prep")])],
        ..USUAL
    },
    Row {
        capability: IoUring,
        without_it: "there is no gate, as it could hand its restart code to a job that uses io_uring",
        fix: IF_INLINED,
        candidates: &[
            given(Feature::NoIoUring, &[]),
            with(&[trace("uring_write", "io_write")]),
            with(&[trace("uring_request", "io_issue_sqe")]),
        ],
        ..USUAL
    },
    Row {
        capability: GateForFiles,
        builds_on: &[Threads, IoUring],
        is_for_the_gate: true,
        without_it: "one huge write or fallocate is stopped only at its end",
        fix: "Boot a kernel with CONFIG_SECURITY. The gate needs no lsm=bpf.",
        candidates: &[
            Candidate {
                hooks: HOLD_FILE_CALLS,
                needs: Some(Feature::ErrorInjection),
                gives: Some(Feature::GateAtSystemCalls),
            },
            Candidate {
                hooks: &[trace("hold_in_the_lsm", "file_permission")],
                needs: Some(Feature::LsmAndLazyPreemption),
                gives: Some(Feature::GateAtPermission),
            },
            Candidate {
                hooks: &[HOLD_WRITE],
                needs: Some(Feature::Registers),
                gives: Some(Feature::GateAtPermission),
            },
            Candidate {
                hooks: &[
                    trace("end_write", "vfs_write"),
                    trace("mark_write", "vfs_write"),
                    HOLD_WRITE,
                ],
                needs: None,
                gives: Some(Feature::GateAtPermission),
            },
        ],
    },
    Row {
        capability: GateForWritev,
        builds_on: &[GateForFiles],
        is_for_the_gate: true,
        without_it: "one huge writev is stopped only at its end",
        fix: IF_INLINED,
        candidates: &[
            given(Feature::GateAtSystemCalls, HOLD_WRITEV_CALLS),
            given(
                Feature::GateAtPermission,
                &[trace("end_writev", "vfs_writev"), trace("mark_writev", "vfs_writev")],
            ),
        ],
    },
    Row {
        capability: GateForMappings,
        builds_on: &[GateForFiles],
        is_for_the_gate: true,
        without_it: "one huge MAP_POPULATE is stopped only at its end",
        fix: "Boot a kernel with CONFIG_SECURITY. The gate needs no lsm=bpf.",
        candidates: &[with(&[
            hold("hold_mmap", "security_mmap_file"),
            trace("mark_mmap", "vm_mmap_pgoff"),
        ])],
    },
];

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_capability_has_one_row_after_those_that_it_builds_on() {
        assert_eq!(Vec::from_iter(ALL.iter().map(|row| row.capability)), Capability::ALL);
        for (index, row) in ALL.iter().enumerate() {
            assert!(row.builds_on.iter().all(|earlier| Capability::ALL[..index].contains(earlier)));
        }
    }

    #[test]
    fn the_table_names_exactly_the_programs_that_there_are() {
        let object = aya_obj::Object::parse(crate::probes::OBJECT).unwrap();
        let candidates = ALL.iter().flat_map(|row| row.candidates);
        let listed = candidates.flat_map(|candidate| candidate.hooks).map(|hook| match hook {
            Hook::Trace { program, .. } | Hook::Override { program, .. } => *program,
            Hook::MajorFaults => "major_faults",
        });
        let compiled = object.programs.keys().map(String::as_str);
        assert_eq!(BTreeSet::from_iter(listed), BTreeSet::from_iter(compiled));
    }
}
