//! Changes whole MessagePack values, as most changes to single bytes only break the framing.

use std::ops::Range;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use rmp::{Marker, encode};

use crate::{SEPARATOR, split};

const INTEGERS: [i64; 12] = [
    -1,
    255,
    256,
    1000,
    65_535,
    i32::MIN as i64,
    i32::MAX as i64,
    1 << 31,
    u32::MAX as i64,
    1 << 55,
    i64::MAX,
    i64::MIN,
];
const FLOATS: [f64; 9] = [
    0.0,
    -1.0,
    1e-300,
    1e6,
    1e12,
    f64::MAX,
    f64::MIN,
    f64::INFINITY,
    f64::NAN,
];

/// Where a value is in the input.
struct Value {
    bytes: Range<usize>,
    /// Where the array or map that holds it begins.
    parent: Option<usize>,
    /// A hash of the path to it, which leaves out positions in lists.
    field: u64,
}

pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut rng = Rng::with_seed(seed.into());
    if size < 2 || rng.usize(..10) == 0 {
        return fuzzer_mutate(data, size, max_size);
    }
    let mut input = data[..size].to_vec();
    if rng.usize(..4) == 0 {
        input[0] = input[0] & 1 | rng.u8(..) & !1;
    }
    // Later commits would often refuse a changed record before anything else has seen it.
    if rng.bool() {
        let parts = split(&input[1..]);
        let kept = parts[..rng.usize(1..=parts.len())].join(SEPARATOR);
        input.splice(1.., kept);
    }
    change_one_value(&mut input, &mut rng);
    let size = input.len().min(max_size);
    data[..size].copy_from_slice(&input[..size]);
    size
}

fn change_one_value(input: &mut Vec<u8>, rng: &mut Rng) {
    let values = values_in(input);
    // Each kind of field is as likely as any other, or most changes would be to events and clocks.
    let mut fields: Vec<_> = values.iter().map(|value| value.field).collect();
    fields.sort_unstable();
    fields.dedup();
    let field = rng.choice(fields);
    let alike: Vec<_> = values.iter().filter(|it| Some(it.field) == field).collect();
    let Some(&value) = rng.choice(&alike) else {
        return;
    };
    let old = input[value.bytes.clone()].to_vec();
    let short_array = value.parent.filter(|&at| (0x91..0x9f).contains(&input[at]));
    let new = match rng.usize(..10) {
        0 => vec![Marker::Null.to_u8()],
        // An effect, or an item of a list, is left out or repeated.
        choice @ (1 | 2) if value.parent.is_none() || short_array.is_some() => {
            let copies = if choice == 1 { 0 } else { 2 };
            if let Some(at) = short_array {
                input[at] = input[at] + copies - 1;
            }
            old.repeat(copies.into())
        }
        choice => near(&old, rng).filter(|_| choice > 4).unwrap_or_else(|| {
            let others: Vec<_> = (alike.iter().copied())
                .filter(|other| input[other.bytes.clone()] != old)
                .collect();
            let other = rng.choice(others).or_else(|| rng.choice(&values));
            input[other.unwrap_or(value).bytes.clone()].to_vec()
        }),
    };
    input.splice(value.bytes.clone(), new);
}

/// Another number or boolean.
fn near(old: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut new = Vec::new();
    if let Ok(flag) = rmp::decode::read_bool(&mut &*old) {
        encode::write_bool(&mut new, !flag).ok()?;
    } else if let Ok(number) = rmp::decode::read_int::<i64, _>(&mut &*old) {
        let choices = [
            number.wrapping_add(rng.i64(-2..=2)),
            rng.i64(0..8),
            rng.choice(INTEGERS)?,
        ];
        encode::write_sint(&mut new, rng.choice(choices)?).ok()?;
    } else {
        let number = rmp::decode::read_f64(&mut &*old).ok()?;
        let choices = [number * 2.0 * rng.f64(), rng.choice(FLOATS)?];
        encode::write_f64(&mut new, rng.choice(choices)?).ok()?;
    }
    Some(new)
}

/// All values, nested ones too, up to the first that cannot be read.
fn values_in(input: &[u8]) -> Vec<Value> {
    let mut values = Vec::new();
    let mut at = Some(1);
    while let Some(start) = at {
        at = if input[start..].starts_with(SEPARATOR) {
            Some(start + SEPARATOR.len())
        } else {
            scan(input, start, None, 1, &mut values, 0)
        };
    }
    values
}

/// Adds a value and those inside it, and returns where it ends.
fn scan(
    input: &[u8],
    start: usize,
    parent: Option<usize>,
    field: u64,
    values: &mut Vec<Value>,
    depth: usize,
) -> Option<usize> {
    let (mut end, items) = header(input, start).filter(|_| depth < 32)?;
    let own = values.len();
    values.push(Value {
        bytes: start..start,
        parent,
        field,
    });
    let first = end;
    for item in 0..items {
        let place = match Marker::from_u8(input[start]) {
            // The data of an enum's variant, after its tag.
            Marker::FixMap(1) if item == 1 => crc32fast::hash(&input[first..end]) as usize,
            Marker::FixMap(_) | Marker::Map16 => item % 2,
            // The items of a list begin alike, and the fields of a record seldom do.
            _ if input.get(end) == input.get(first) && input.get(end) >= Some(&0x80) => 0,
            _ => item + 1,
        };
        let field = (field.rotate_left(5) ^ place as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        end = scan(input, end, Some(start), field, values, depth + 1)?;
    }
    values[own].bytes.end = end;
    Some(end)
}

/// Where a value's own bytes end, and how many values follow as its items.
fn header(input: &[u8], start: usize) -> Option<(usize, usize)> {
    let length = |bytes: usize| {
        let digits = input.get(start + 1..start + 1 + bytes)?.iter();
        Some(digits.fold(0, |sum, &digit| sum << 8 | usize::from(digit)))
    };
    let (bytes, items) = match Marker::from_u8(*input.get(start)?) {
        Marker::FixPos(_) | Marker::FixNeg(_) | Marker::Null | Marker::True | Marker::False => {
            (0, 0)
        }
        Marker::U8 | Marker::I8 => (1, 0),
        Marker::U16 | Marker::I16 => (2, 0),
        Marker::U32 | Marker::I32 | Marker::F32 => (4, 0),
        Marker::U64 | Marker::I64 | Marker::F64 => (8, 0),
        Marker::FixStr(bytes) => (bytes.into(), 0),
        Marker::Str8 | Marker::Bin8 => (1 + length(1)?, 0),
        Marker::Str16 | Marker::Bin16 => (2 + length(2)?, 0),
        Marker::FixArray(items) => (0, items.into()),
        Marker::Array16 => (2, length(2)?),
        Marker::FixMap(entries) => (0, 2 * usize::from(entries)),
        Marker::Map16 => (2, 2 * length(2)?),
        _ => return None,
    };
    Some((start + 1 + bytes, items)).filter(|&(end, _)| end <= input.len())
}
