//! Plain columns, for a terminal or a pipe.

use comfy_table::{Table, presets};

use crate::model::Bytes;

/// Of wrapped text.
pub const WIDTH: usize = 80;

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

pub fn size(size: Option<u64>) -> String {
    size.map_or("?".into(), |size| Bytes(size).to_string())
}

/// `resource` is its name.
pub fn amount(resource: &str, amount: u64) -> String {
    if resource == "inodes" { amount.to_string() } else { Bytes(amount).to_string() }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}
