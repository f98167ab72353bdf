//! Functions on lists, sets and maps.

use super::try_list;
use crate::error::Unplaced;
use crate::limits::{VALUE_COST, affordable};
use crate::value::{Entries, Value};

/// Nomad's own limit.
const MAX_RANGE: usize = 1024;

pub fn call(name: &str, arguments: &[Value]) -> Unplaced<Option<Value>> {
    let lists = || {
        arguments
            .iter()
            .map(Value::items)
            .collect::<Unplaced<Vec<_>>>()
    };
    let present = || arguments.iter().filter(|value| **value != Value::Null);
    Ok(Some(match (name, arguments) {
        ("chunklist", [list, size]) => match usize::try_from(size.to_whole()?) {
            Ok(0) => Value::list([list.clone()]),
            Ok(size) => Value::list(list.items()?.chunks(size).map(|c| Value::list(c.to_vec()))),
            Err(_) => return size.mismatch("a size of 0 or more"),
        },
        ("coalesce", _) => present().next().ok_or("every argument is null")?.clone(),
        ("coalescelist", _) => {
            let filled = present().find(|list| list.items() != Ok(&[]));
            Value::list(filled.ok_or("every list is empty")?.items()?.to_vec())
        }
        ("compact", [list]) => {
            let blanks = [Value::Null, "".into()];
            let kept = list.items()?.iter().filter(|item| !blanks.contains(item));
            try_list(kept.map(|item| item.to_text().map(Value::Text)))?
        }
        ("concat", _) => Value::list(lists()?.concat()),
        ("contains", [list, wanted]) => Value::Bool(list.items()?.contains(wanted)),
        ("distinct", [list]) => distinct(list.items()?),
        ("element", [list, index]) => {
            let items = list.items()?;
            let wrapped = index.to_whole()?.checked_rem_euclid(items.len() as i64);
            items[wrapped.ok_or("the list is empty")? as usize].clone()
        }
        ("flatten", [list]) => {
            let mut flat = Vec::new();
            flatten(list.items()?, &mut flat);
            Value::list(flat)
        }
        ("index", [collection, key]) => collection.index(key)?,
        ("keys", [map]) => Value::list(map.entries()?.keys().cloned().map(Value::Text)),
        ("length", [Value::Map(entries)]) => entries.len().into(),
        ("length", [list]) => list.items()?.len().into(),
        ("lookup", [map, key, default]) => map
            .entries()?
            .get(&key.to_text()?)
            .unwrap_or(default)
            .clone(),
        ("merge", _) => {
            let maps = present()
                .map(Value::entries)
                .collect::<Unplaced<Vec<_>>>()?;
            Value::map(maps.into_iter().flat_map(Entries::clone))
        }
        ("range", [end]) => range(0.0, end.to_number()?, None)?,
        ("range", [start, end]) => range(start.to_number()?, end.to_number()?, None)?,
        ("range", [start, end, step]) => range(
            start.to_number()?,
            end.to_number()?,
            Some(step.to_number()?),
        )?,
        ("setintersection", [_, ..]) => intersection(&lists()?),
        ("setproduct", [_, _, ..]) => product(&lists()?)?,
        ("setunion", [_, ..]) => Value::set(lists()?.concat()),
        ("slice", [list, start, end]) => {
            let bounds = usize::try_from(start.to_whole()?)
                .ok()
                .zip(usize::try_from(end.to_whole()?).ok());
            let items = list.items()?;
            let part = bounds.and_then(|(start, end)| items.get(start..end));
            Value::list(part.ok_or("the indexes are out of range")?.to_vec())
        }
        ("sort", [list]) => {
            let mut texts = list
                .items()?
                .iter()
                .map(Value::to_text)
                .collect::<Unplaced<Vec<_>>>()?;
            texts.sort();
            Value::list(texts.into_iter().map(Value::Text))
        }
        ("values", [map]) => Value::list(map.entries()?.values().cloned()),
        ("zipmap", [keys, values]) => {
            let keys = keys
                .items()?
                .iter()
                .map(Value::to_text)
                .collect::<Unplaced<Vec<_>>>()?;
            if keys.len() != values.items()?.len() {
                return Err("the lists differ in length".into());
            }
            Value::map(keys.into_iter().zip(values.items()?.iter().cloned()))
        }
        _ => return Ok(None),
    }))
}

fn distinct(items: &[Value]) -> Value {
    let mut firsts: Vec<_> = items.iter().enumerate().collect();
    firsts.sort_by(|a, b| a.1.order(b.1));
    firsts.dedup_by_key(|(_, item)| *item);
    firsts.sort_by_key(|(index, _)| *index);
    Value::list(firsts.into_iter().map(|(_, item)| item.clone()))
}

fn flatten(items: &[Value], flat: &mut Vec<Value>) {
    for item in items {
        match item {
            Value::List(inner) | Value::Set(inner) => flatten(inner, flat),
            _ => flat.push(item.clone()),
        }
    }
}

fn range(start: f64, end: f64, step: Option<f64>) -> Unplaced<Value> {
    let step = step.unwrap_or(if end < start { -1.0 } else { 1.0 });
    let count = ((end - start) / step).ceil();
    if count.is_nan() || count < 0.0 || step == 0.0 {
        return Err("the step does not lead from the start to the end".into());
    }
    if count > MAX_RANGE as f64 {
        return Err(format!("the range is longer than the limit of {MAX_RANGE}"));
    }
    try_list((0..count as usize).map(|index| Value::computed(start + step * index as f64)))
}

fn intersection(lists: &[&[Value]]) -> Value {
    let mut common = lists[0].to_vec();
    common.sort_by(Value::order);
    common.dedup();
    for list in &lists[1..] {
        let shared = |item: &&Value| common.binary_search_by(|other| other.order(item)).is_ok();
        common = list.iter().filter(shared).cloned().collect();
        common.sort_by(Value::order);
    }
    Value::set(common)
}

fn product(lists: &[&[Value]]) -> Unplaced<Value> {
    let rows = lists
        .iter()
        .map(|list| list.len())
        .fold(1, usize::saturating_mul);
    affordable(rows.saturating_mul((lists.len() + 4) * VALUE_COST))?;
    Ok(Value::list((0..rows).map(|row| {
        let mut stride = rows;
        Value::list(lists.iter().map(|list| {
            stride /= list.len();
            list[row / stride % list.len()].clone()
        }))
    })))
}
