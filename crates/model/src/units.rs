//! Durations, sizes, CPUs and counts as people write them.

use std::{fmt, str::FromStr};

use crate::{Cpus, LostAfter, OnNodeFault, Size, Span, scaling::Money, wording::quoted};

/// Names the text, and says what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(String);

impl BadValue {
    pub(crate) fn new(text: &str, complaint: impl fmt::Display) -> Self {
        Self(format!("{} {complaint}", quoted(text)))
    }
}

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
/// Far below what would overflow a clock that it is added to.
const LONGEST: Span = Span(36_500 * DAY);
const LARGEST: Size = Size(1 << 60);
const MOST_CPUS: Cpus = Cpus::whole(1_000_000);
const HIGHEST_PRICE: Money = Money(1_000_000_000_000);

/// `number` times `unit`, rounded up so that nothing becomes zero. It saturates, and the callers set the limits.
fn scaled(number: &str, unit: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let value = |digits: &str| {
        digits.bytes().fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add(u128::from(digit - b'0')))
    };
    let fraction = &fraction[..fraction.len().min(18)];
    let part = (value(fraction) * u128::from(unit)).div_ceil(10u128.pow(fraction.len() as u32));
    Some(u64::try_from(value(whole).saturating_mul(u128::from(unit)).saturating_add(part)).unwrap_or(u64::MAX))
}

/// Splits `1.5 h 30m` into `1.5`, `h` and `30m`.
fn amount(text: &str) -> (&str, &str, &str) {
    let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
    (number, unit, rest.trim_start())
}

/// A whole number from `least` to `most`. Programs that write JSON may spell 3 as `3.0`.
pub(crate) fn whole<T>(text: &str, least: T, most: T) -> Result<T, BadValue>
where
    T: FromStr + PartialOrd + fmt::Display,
{
    let trimmed = text.trim();
    let number = trimmed.strip_suffix(".0").unwrap_or(trimmed).parse().ok();
    let within = number.filter(|number| *number >= least && *number <= most);
    within.ok_or_else(|| BadValue::new(text, format_args!("is not a whole number from {least} to {most}")))
}

/// `01:30:00`, or with days as in `2-01:30:00`.
fn clock_millis(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let [hours, minutes, seconds] = clock.split(':').collect::<Vec<_>>()[..] else { return None };
    let (minutes, seconds) = (scaled(minutes, MINUTE)?, scaled(seconds, SECOND)?);
    let hours = scaled(days, DAY)?.saturating_add(scaled(hours, HOUR)?);
    (minutes < HOUR && seconds < MINUTE).then_some(hours.saturating_add(minutes).saturating_add(seconds))
}

fn unit_millis(mut rest: &str) -> Option<u64> {
    let (mut total, mut last_unit) = (0u64, u64::MAX);
    loop {
        let (number, unit, after) = amount(rest);
        let unit = match unit {
            "ms" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
            "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            "w" | "week" | "weeks" => 7 * DAY,
            _ => return None,
        };
        if unit >= last_unit {
            return None;
        }
        total = total.saturating_add(scaled(number, unit)?);
        if after.is_empty() {
            return Some(total);
        }
        (rest, last_unit) = (after.trim_start_matches([',', ' ']), unit);
    }
}

impl FromStr for Span {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let plain = text.trim().to_ascii_lowercase();
        match scaled(&plain, SECOND).or_else(|| clock_millis(&plain)).or_else(|| unit_millis(&plain)).map(Self) {
            Some(span) if span <= LONGEST => Ok(span),
            Some(_) => Err(BadValue::new(text, "is longer than 100 years")),
            None if clock_millis(&format!("{plain}:00")).is_some() => {
                Err(BadValue::new(text, "could be hours or minutes; write it like 1h30m, 1m30s or 01:30:00"))
            }
            None => Err(BadValue::new(text, "is not a duration; write it like 90s, 1.5h, 1h30m, 2d or 01:30:00")),
        }
    }
}

fn unit_bytes(unit: &str) -> Option<u64> {
    if matches!(unit, "" | "b" | "byte" | "bytes") {
        return Some(1);
    }
    let (prefix, suffix) = unit.split_at(1);
    let power = "kmgtp".find(prefix)? as u32 + 1;
    match suffix {
        "" | "i" | "ib" => Some(1024u64.pow(power)),
        "b" => Some(1000u64.pow(power)),
        _ => None,
    }
}

impl FromStr for Size {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let plain = text.trim().to_ascii_lowercase();
        let (number, unit, rest) = amount(&plain);
        match unit_bytes(unit).filter(|_| rest.is_empty()).and_then(|unit| scaled(number, unit)).map(Self) {
            Some(size) if size <= LARGEST => Ok(size),
            Some(_) => Err(BadValue::new(text, "is larger than 1024 PiB")),
            None => Err(BadValue::new(text, "is not a size; write it like 512MiB, 4G or 1.5GB")),
        }
    }
}

impl FromStr for Cpus {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        // Programs that write JSON may spell 0.5 as 5E-01.
        let plain = text.trim().parse::<f64>().map_or_else(|_| text.trim().to_owned(), |number| number.to_string());
        match plain.strip_suffix('m').map_or_else(|| scaled(&plain, 1000), |millis| scaled(millis, 1)).map(Self) {
            Some(cpus) if cpus > MOST_CPUS => Err(BadValue::new(text, format_args!("is more than {MOST_CPUS} CPUs"))),
            Some(cpus) if cpus.0 > 0 => Ok(cpus),
            _ => Err(BadValue::new(text, "is not a number of CPUs above 0; write it like 2 or 0.5")),
        }
    }
}

impl FromStr for crate::Gpus {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let most = crate::limits::GPUS_IN_A_NODE;
        let number = text.trim().parse::<f64>().ok();
        match number.and_then(|number| scaled(&number.to_string(), Self::ONE.0)).map(Self) {
            Some(gpus) if gpus > Self::whole(most.into()) => {
                Err(BadValue::new(text, format_args!("is more than the {most} GPUs that a node can have")))
            }
            Some(gpus) if gpus > Self::ONE && gpus.0 % Self::ONE.0 != 0 => {
                Err(BadValue::new(text, "is neither whole GPUs nor a part of one; write it like 2 or 0.5"))
            }
            // `scaled` rounds up, and three thirds that were rounded up would not fit on one GPU.
            Some(gpus) if number == Some(gpus.as_f64()) => Ok(gpus),
            _ => Err(BadValue::new(text, "is not a number of GPUs; write it like 2 or 0.5, in steps of 0.001")),
        }
    }
}

impl FromStr for Money {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let millionths = text.trim().parse::<f64>().ok().and_then(|number| scaled(&number.to_string(), 1_000_000));
        let price = millionths.map(Self).filter(|price| *price <= HIGHEST_PRICE);
        price.ok_or_else(|| {
            BadValue::new(text, "is not a price from 0 to 1,000,000; write it like 0.12, with no currency")
        })
    }
}

impl FromStr for LostAfter {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self::Never);
        }
        match text.parse() {
            Ok(Span::ZERO) | Err(_) => Err(BadValue::new(text, "is neither `never` nor a duration above 0, like 10m")),
            Ok(silence) => Ok(Self::Silence(silence)),
        }
    }
}

impl fmt::Display for LostAfter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence(silence) => silence.fmt(f),
            Self::Never => f.write_str("never"),
        }
    }
}

impl FromStr for OnNodeFault {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text.trim().to_ascii_lowercase().as_str() {
            "rerun" => Ok(Self::Rerun),
            "fail" => Ok(Self::Fail),
            _ => Err(BadValue::new(text, "is neither `rerun` nor `fail`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_every_usual_form() {
        for text in [
            "5400",
            "5400s",
            "90m",
            "90 min",
            "1.5h",
            "1h30m",
            "1H 30M",
            "01:30:00",
            "0-1:30:00",
            "1 hour, 30 minutes",
            "5400000ms",
        ] {
            assert_eq!(text.parse(), Ok(Span::minutes(90)), "{text}");
        }
        assert_eq!(["7-00:00:00", "1w"].map(str::parse), [Ok(Span(7 * DAY)), Ok(Span(7 * DAY))]);
        assert_eq!("2d".parse(), Ok(Span(2 * DAY)));
        assert_eq!("0.0001".parse(), Ok(Span(1)));
    }

    #[test]
    fn unclear_durations_are_refused() {
        for text in ["", "s", "-1", "1h30", "01:30", "1:75:00", "1m1h", "1s1s", "1,5h", "1.2.3s", "1y", "999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
        assert!("01:30".parse::<Span>().unwrap_err().to_string().contains("could be hours or minutes"));
    }

    #[test]
    fn sizes_are_binary_unless_they_end_in_a_plain_b() {
        for text in ["4G", "4g", "4Gi", "4GiB", "4 gib", "4096M", "4294967296", "4294967296 bytes"] {
            assert_eq!(text.parse(), Ok(Size::gib(4)), "{text}");
        }
        for text in ["4GB", "4 GB", "4gb", "0.004TB"] {
            assert_eq!(text.parse(), Ok(Size(4_000_000_000)), "{text}");
        }
        for text in ["", "G", "4X", "4GiBs", "4G4", "-4G", "1,5G", "99999999999999999999999999999999999999999P"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn cpus_are_above_zero() {
        assert_eq!(["2", ".5", "1E-01", "250m"].map(str::parse), [2000, 500, 100, 250].map(|millis| Ok(Cpus(millis))));
        for text in ["0", "0.0", "-1", "nan", "inf", "two", "1e400", "99999999"] {
            assert!(text.parse::<Cpus>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_printed_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let span = Span(random.u64(..=LONGEST.0) >> random.u32(..40));
            let size = Size(random.u64(..1 << 20) << random.u32(..40));
            let cpus = Cpus(random.u64(1..=MOST_CPUS.0));
            assert_eq!(span.to_string().parse(), Ok(span));
            assert_eq!(size.exact().parse(), Ok(size));
            assert_eq!(cpus.to_string().parse(), Ok(cpus));
        }
    }

    #[test]
    fn any_text_gets_a_value_within_the_limits_or_one_line() {
        let pieces = ["9", "0", "99999999999999999999", ".", ":", " ", "\n", "é", "m", "s", "d", "P", "i", "B", "-"];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let one_line = |error: BadValue| !error.to_string().contains('\n');
            assert!(text.parse::<Span>().map_or_else(one_line, |span| span <= LONGEST));
            assert!(text.parse::<Size>().map_or_else(one_line, |size| size <= LARGEST));
            assert!(text.parse::<Cpus>().map_or_else(one_line, |cpus| cpus <= MOST_CPUS));
        }
    }
}
