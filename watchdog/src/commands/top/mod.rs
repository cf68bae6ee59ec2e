//! `top`: the status, live in a terminal.

mod cells;
mod order;
mod screen;
mod view;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::report::client::Client;
use crate::report::status::Status;
use view::View;

const REFRESH_EVERY: Duration = Duration::from_secs(1);

enum Input {
    Status(Result<Box<Status>>),
    Terminal(io::Result<Event>),
}

pub async fn show() -> Result<()> {
    ensure!(io::stdout().is_terminal(), "top needs a terminal: use `condor-watchdog status`");
    let view = View::new(Client::status().await?);
    let outcome = follow(&mut ratatui::try_init()?, view).await;
    // After a hang-up there is no terminal to restore, or to complain to.
    let _ = ratatui::try_restore();
    outcome
}

async fn follow(terminal: &mut DefaultTerminal, mut view: View) -> Result<()> {
    let (mut terminate, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let (keyboard, mut inputs) = mpsc::channel(16);
    let daemon = keyboard.clone();
    std::thread::spawn(
        move || while keyboard.blocking_send(Input::Terminal(event::read())).is_ok() {},
    );
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(REFRESH_EVERY).await;
            let _ = daemon.send(Input::Status(Client::status().await.map(Box::new))).await;
        }
    });
    loop {
        terminal.draw(|frame| screen::draw(frame, &mut view))?;
        tokio::select! {
            Some(input) = inputs.recv() => match input {
                Input::Status(status) => view.take(status.map(|status| *status)),
                Input::Terminal(event) => match event?.as_key_press_event() {
                    Some(key) if quits(key) => return Ok(()),
                    Some(key) => view.press(key.code),
                    None => {}
                },
            },
            _ = terminate.recv() => return Ok(()),
            _ = hang_up.recv() => return Ok(()),
        }
    }
}

fn quits(key: KeyEvent) -> bool {
    matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
        || (key.code, key.modifiers) == (KeyCode::Char('c'), KeyModifiers::CONTROL)
}
