//! A site whose HTCondor has its stock settings, and does to it what sites do.

mod ads;
mod enabling;
mod limits;
mod owners;
mod startd_states;

use super::Scenario;
use crate::harm::Harm::{MemoryExhausted, PartitionFull};
use crate::harm::NO_HARM;

pub const WITH_SYSTEMD: &[Scenario] = &[
    ("service_enables_a_stock_node", NO_HARM, enabling::by_hand),
    ("service_lends_until_it_is_disabled", NO_HARM, enabling::with_lending),
    ("service_is_enabled_by_ansible", NO_HARM, enabling::by_ansible),
    ("service_leaves_volumes_to_htcondor", NO_HARM, limits::volumes),
];

/// Those that need a pool of their own come last.
pub const WITH_HTCONDOR: &[Scenario] = &[
    ("stock_ad_of_one_job_affects_no_other", &[MemoryExhausted], ads::blinds_nobody),
    ("stock_owner_is_told_one_figure", NO_HARM, owners::one_figure),
    ("stock_overrides_are_named", NO_HARM, ads::overrides_are_named),
    ("stock_cron_list_of_its_own", NO_HARM, startd_states::own_cron_list),
    ("stock_cron_job_runs_beside_the_relay", NO_HARM, startd_states::cron_job_runs),
    ("stock_drain_loses_no_hold", &[PartitionFull], |it| {
        startd_states::holds_after(
            it,
            "condor_drain -graceful \"$(head -n 1 /var/log/condor/.startd_address)\"",
        )
    }),
    ("stock_peaceful_shutdown_loses_no_hold", &[PartitionFull], |it| {
        startd_states::holds_after(it, "condor_off -peaceful -startd")
    }),
    ("stock_graceful_shutdown_loses_no_hold", &[PartitionFull], |it| {
        startd_states::holds_after(it, "condor_off -graceful -startd")
    }),
    ("stock_relay_is_missing_from_the_start", NO_HARM, startd_states::missing_relay),
    ("stock_execute_of_mode_1777", NO_HARM, owners::accounts_arrive_under_1777),
    ("stock_limit_with_swap_ends_no_job", NO_HARM, limits::hard_limit_with_swap),
];
