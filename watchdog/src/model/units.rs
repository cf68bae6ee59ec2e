//! Sizes, and the levels that follow from a reserve.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    fn unit_of_a_request(self) -> (u64, &'static str) {
        if self > Self::gib(10) { (Self::gib(1).0, "GiB") } else { (Self::mib(1).0, "MiB") }
    }

    pub fn rounded_up_as_a_request(self) -> Self {
        let (unit, _) = self.unit_of_a_request();
        Self(self.0.div_ceil(unit).saturating_mul(unit))
    }

    /// Rounded up to a whole number, as one would type it in a request.
    pub fn as_request(self) -> String {
        let (unit, name) = self.unit_of_a_request();
        format!("{} {name}", self.0.div_ceil(unit))
    }

    /// Reads back a size that is shown in any of the ways here.
    pub fn at_the_start_of(text: &str) -> Option<Self> {
        let (number, rest) = text.split_once(' ')?;
        let power = ["B", "KiB", "MiB", "GiB", "TiB"].iter().position(|it| rest.starts_with(it))?;
        Some(Self((number.parse::<f64>().ok()? * 1024_f64.powi(power as i32)) as u64))
    }

    /// As usual, or with as many digits as it takes to tell it from `other`.
    pub fn shown_beside(self, other: Self) -> String {
        if self == other || self.to_string() != other.to_string() {
            return self.to_string();
        }
        let in_mib = |size: Self, decimals: i32| {
            let scale = 10_f64.powi(decimals);
            (size.0 as f64 / Self::mib(1).0 as f64 * scale).round() / scale
        };
        let differs = |&decimals: &i32| in_mib(self, decimals) != in_mib(other, decimals);
        format!("{} MiB", in_mib(self, (0..7).find(differs).unwrap_or(7)))
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scaled = |shift: u32| self.0 as f64 / (1_u64 << shift) as f64;
        match self.0.checked_ilog2().unwrap_or(0) {
            40.. => write!(f, "{:.1} TiB", scaled(40)),
            30.. => write!(f, "{:.1} GiB", scaled(30)),
            24.. => write!(f, "{:.0} MiB", scaled(20)),
            20.. => write!(f, "{:.1} MiB", scaled(20)),
            10.. => write!(f, "{:.0} KiB", scaled(10)),
            _ => write!(f, "{} B", self.0),
        }
    }
}

/// The headroom to keep, in the resource's own unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reserve(pub u64);

impl Reserve {
    pub fn floor(self) -> u64 {
        self.0 / 4
    }

    /// What one job may take beyond its allowance in a shortage, before it has to wait.
    pub fn ration(self) -> u64 {
        self.0 / 8
    }

    /// What all jobs together may take on their rations.
    pub fn all_rations(self) -> u64 {
        self.0 / 4
    }

    /// The ration of a job that has taken nothing yet, once the others have `taken` this much.
    pub fn spare_ration(self, taken: u64) -> u64 {
        self.ration().min(self.all_rations().saturating_sub(taken))
    }

    /// The same share of another total.
    pub fn scaled(self, total: u64, other_total: u64) -> Self {
        Self((other_total as f64 * (self.0 as f64 / total.max(1) as f64)) as u64)
    }

    /// Just above the reserve, so that a braked job is not resumed for a crumb.
    pub fn short_at(self) -> u64 {
        self.0 + self.0 / 8
    }

    pub fn is_reached(self, headroom: u64) -> bool {
        headroom <= self.short_at()
    }

    pub fn floor_is_reached(self, headroom: u64) -> bool {
        Self(self.floor()).is_reached(headroom)
    }

    /// The headroom at which a shortage ends.
    pub fn recovered(self) -> u64 {
        self.0 + self.0 / 2
    }

    pub fn is_short(self, headroom: u64, was_short: bool) -> bool {
        self.is_reached(headroom) || (was_short && headroom < self.recovered())
    }

    /// Below this, the resource is tight: so close to a shortage that measurements are kept fresh.
    pub fn near_at(self) -> u64 {
        2 * self.0
    }

    pub fn is_near(self, headroom: u64) -> bool {
        headroom < self.near_at()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_shown_in_binary_units() {
        let sizes = [0, 2048, 3 << 19, 850 << 20, 3 << 30, 5 << 40];
        let shown = sizes.map(|size| Bytes(size).to_string());
        assert_eq!(shown, ["0 B", "2 KiB", "1.5 MiB", "850 MiB", "3.0 GiB", "5.0 TiB"]);
    }

    #[test]
    fn a_suggested_request_is_rounded_up() {
        assert_eq!(Bytes(Bytes::gib(41).0 + 1).as_request(), "42 GiB");
        assert_eq!(Bytes(Bytes::mib(700).0 + 1).as_request(), "701 MiB");
    }
}
