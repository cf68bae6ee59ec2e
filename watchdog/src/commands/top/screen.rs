//! Lays `top` out. Colour only repeats what the words and marks say.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};

use super::cells::{self, against_request, end_of, is_over, sparkline, start_of};
use super::order::SortOrder;
use super::view::{Series, View};
use crate::commands::status::{headline, resource_row};
use crate::commands::table::or_dash;
use crate::model::JobState;
use crate::report::status::{JobStatus, PayloadStatus};

const KEYS: &str = "! over allowance  sort: j o s m d f c w t  r reverse  q quit";
/// From this width on, names are longer and both trends show.
const WIDE: u16 = 120;
const ALARMING: Style = Style::new().fg(Color::Red);
const HEADING: Style = Style::new().reversed();

pub fn draw(frame: &mut Frame, view: &mut View) {
    let resources = (view.status.resources.len() as u16 + 2).min(frame.area().height / 3);
    let heights = [1, 1, resources].map(Constraint::Length);
    let rows = heights.into_iter().chain([Constraint::Fill(1), Constraint::Length(1)]);
    let [title, trouble, resources, jobs, keys] = Layout::vertical(rows).areas(frame.area());
    let (total, room) = (view.status.jobs.len(), usize::from(jobs.height.saturating_sub(1)));
    view.first_row = view.first_row.min(total.saturating_sub(room));

    let headline = match view.error {
        Some(_) => "These figures are old.".into(),
        None => headline(&view.status),
    };
    frame.render_widget(Line::from(format!("condor-watchdog: {headline}")), title);
    let problem = view.error.as_ref().or(view.status.problems.first());
    frame.render_widget(Line::styled(problem.map_or("", String::as_str), ALARMING), trouble);
    draw_resources(frame, resources, view);
    draw_jobs(frame, jobs, view);
    let shown = match total > room {
        true => format!("{}-{} of {total}", view.first_row + 1, view.first_row + room),
        false => format!("jobs: {total}"),
    };
    frame.render_widget(Line::from(KEYS), keys);
    frame.render_widget(Line::from(shown).right_aligned(), keys);
}

/// What the columns and the gaps after them leave.
fn rest(area: Rect, widths: &[u16]) -> u16 {
    area.width.saturating_sub(widths.iter().map(|width| width + 1).sum())
}

fn draw_resources(frame: &mut Frame, area: Rect, view: &View) {
    let widths = [if area.width < WIDE { 23 } else { 44 }, 10, 9, 9, 14];
    let trend = rest(area, &widths);
    let rows = view.status.resources.iter().map(|it| {
        let samples = view.samples.get(&Series::headroom(it));
        let mut cells = resource_row(it);
        let room = usize::from(widths[0]).saturating_sub(it.resource.len() + 1);
        cells[0] =
            format!("{} {}", it.resource, end_of(it.path.as_deref().unwrap_or_default(), room));
        let cells = cells.into_iter().chain([sparkline(samples, it.reserve, trend)]);
        Row::new(cells).style(if it.short || it.warning { ALARMING } else { Style::new() })
    });
    let header = Row::new(["RESOURCE", "HEADROOM", "RESERVE", "FLOOR", "STATE", "TREND"]);
    let table = Table::new(rows, widths.into_iter().chain([trend])).header(header.style(HEADING));
    frame.render_widget(table, area);
}

fn draw_jobs(frame: &mut Frame, area: Rect, view: &View) {
    let (names, trends): (_, &[_]) = match view.order {
        _ if area.width >= WIDE => ([14, 16], &["memory", "disk"]),
        SortOrder::Disk | SortOrder::Writes => ([10, 6], &["disk"]),
        _ => ([10, 6], &["memory"]),
    };
    let widths = [&names[..], &[7, 10, 10, 6, 6, 5, 5]].concat();
    let trend = (rest(area, &widths) + 1) / trends.len() as u16;
    let trend = trend.saturating_sub(1);
    let row = |job: &JobStatus| {
        let lines = trends.iter().map(|&resource| {
            let usage = if resource == "memory" { &job.memory } else { &job.disk };
            let samples = view.samples.get(&Series::of(job, resource));
            sparkline(samples, usage.requested.unwrap_or(0), trend)
        });
        let needs_a_look =
            job.state != JobState::Running || is_over(&job.memory) || is_over(&job.disk);
        let style = if needs_a_look { ALARMING } else { Style::new() };
        let own = Row::new(job_cells(job, names).into_iter().chain(lines)).style(style);
        [own]
            .into_iter()
            .chain(job.payloads.iter().map(|payload| payload_row(payload, names)))
            .collect::<Vec<_>>()
    };
    let mark = if view.is_reversed { '^' } else { 'v' };
    let headings = SortOrder::ALL.map(|(order, _, heading)| match order == view.order {
        true => format!("{heading}{mark}"),
        false => heading.into(),
    });
    let header = Row::new(headings.into_iter().chain(trends.iter().map(|&it| it.into())));
    let rows = view.jobs().into_iter().skip(view.first_row).flat_map(row).take(area.height.into());
    let widths = widths.iter().copied().chain(trends.iter().map(|_| trend));
    frame.render_widget(Table::new(rows, widths).header(header.style(HEADING)), area);
}

fn payload_row(payload: &PayloadStatus, [job_width, _]: [u16; 2]) -> Row<'static> {
    let size = |size: Option<u64>| format!("{:>4}", size.map_or("?".into(), cells::size));
    // An inner HTCondor ends each name in its host's, which tells no two apart.
    let name = payload.name.as_str().split('@').next().unwrap_or_default();
    let name = end_of(name, job_width.into());
    Row::new([
        name,
        String::new(),
        "payload".into(),
        size(Some(payload.memory)),
        size(payload.disk),
    ])
}

fn job_cells(job: &JobStatus, [job_width, owner_width]: [u16; 2]) -> [String; 9] {
    let owner = job.owner.as_ref().and_then(|owner| owner.as_str().split('@').next());
    let state = match job.state {
        JobState::Condemned if !job.exempt => "verdict",
        _ => super::super::status::state_of(job),
    };
    [
        end_of(job.job.as_str(), job_width.into()),
        start_of(&or_dash(owner), owner_width.into()),
        state.into(),
        against_request(&job.memory),
        against_request(&job.disk),
        cells::count(job.per_second.faults()),
        cells::size(job.per_second.charged),
        cells::size(job.per_second.written),
        cells::time(job.seconds_left),
    ]
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use serde_json::json;

    use super::*;

    fn screen(width: u16, height: u16) -> String {
        let most = json!({"used": 999_u64 << 30, "requested": 999 << 20, "allowance": 1,
                          "growth_per_second": 0});
        let rates = json!({"minor_faults": 999_000, "major_faults": 0, "charged": 999 << 20,
                           "written": 999 << 20, "files": 0});
        let status = json!({
            "guarding": true, "problems": [], "mode": "enforce", "gate": true,
            "unguarded_jobs": [], "gate_switched_off": false, "admission_closed": false,
            "dropped_events": 0, "dropped_entries": 0, "missing": [],
            "resources": [{"resource": "inodes", "path": "/var/lib/condor/execute2", "short": false,
                           "headroom": 4_000_000_000_u64, "reserve": 200_000_000, "floor": 50_000_000,
                           "warning": true, "seconds_to_reserve": 300}],
            "jobs": [{"job": "1234567.89", "owner": "alice@node", "state": "stopped", "exempt": false,
                      "memory": most,
                      "disk": most, "inodes": most, "counts": rates, "per_second": rates,
                      "seconds_left": 119, "payloads": [{"name": "execute_slot1_2@node", "memory": 5 << 20}]}],
        });
        let mut view = View::new(serde_json::from_value(status).unwrap());
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        let frame = terminal.draw(|frame| draw(frame, &mut view)).unwrap();
        frame.buffer.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn the_widest_figures_fit_in_80_columns() {
        let screen = screen(80, 24);
        for row in [
            "inodes +condor/execute2 4000000000 200000000 50000000  short in 300 s █",
            "1234567.89 alice  stopped 999G/999M! 999G/999M! 999K   999M   999M  119s  █",
            "+e_slot1_2        payload 5.0M          ?",
        ] {
            assert!(screen.contains(row), "{screen}");
        }
    }

    #[test]
    fn a_window_of_any_size_is_filled() {
        for (width, height) in
            [0, 1, 3, 40, 300].into_iter().flat_map(|it| (0..7).map(move |rows| (it, rows)))
        {
            assert_eq!(screen(width, height).chars().count(), usize::from(width * height));
        }
    }
}
