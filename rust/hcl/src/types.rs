//! Type constraints, such as `list(object({ name = string }))`.

use crate::error::Unplaced;
use crate::limits::{VALUE_COST, affordable};
use crate::syntax::{Expression, Form};
use crate::value::{Text, Value};

pub enum Type {
    Any,
    Bool,
    Number,
    Text,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(Vec<(Text, Type)>),
}

impl Type {
    pub fn read(written: &Expression) -> Unplaced<Self> {
        let unknown = || "expected a type, such as string, number or list(string)".to_string();
        let (name, argument) = match &written.form {
            Form::Name(name) => (&**name, None),
            Form::Call {
                name, arguments, ..
            } if arguments.len() == 1 => (&**name, arguments.first()),
            _ => return Err(unknown()),
        };
        match (name, argument.map(|inner| (inner, &inner.form))) {
            ("any", None) => Ok(Self::Any),
            ("bool", None) => Ok(Self::Bool),
            ("number", None) => Ok(Self::Number),
            ("string", None) => Ok(Self::Text),
            ("list", Some((inner, _))) => Ok(Self::List(Self::read(inner)?.into())),
            ("set", Some((inner, _))) => Ok(Self::Set(Self::read(inner)?.into())),
            ("map", Some((inner, _))) => Ok(Self::Map(Self::read(inner)?.into())),
            ("tuple", Some((_, Form::List(items)))) => items
                .iter()
                .map(Self::read)
                .collect::<Unplaced<_>>()
                .map(Self::Tuple),
            ("object", Some((_, Form::Map(fields)))) => {
                let fields = fields.iter().map(|(key, field)| match &key.form {
                    Form::Literal(name) => Ok((name.to_text()?, Self::read(field)?)),
                    _ => Err(unknown()),
                });
                fields.collect::<Unplaced<_>>().map(Self::Object)
            }
            _ => Err(unknown()),
        }
    }

    /// The type of a variable that declares only this default.
    pub fn of(default: &Value) -> Self {
        match default {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::Text(_) => Self::Text,
            Value::List(_) => Self::List(Self::Any.into()),
            Value::Set(_) => Self::Set(Self::Any.into()),
            Value::Map(_) => Self::Map(Self::Any.into()),
        }
    }

    pub fn is_collection(&self) -> bool {
        !matches!(self, Self::Any | Self::Bool | Self::Number | Self::Text)
    }

    pub fn convert(&self, value: &Value) -> Unplaced<Value> {
        // A number can grow to some hundred digits as text.
        affordable(value.cost().saturating_mul(320 / VALUE_COST))?;
        let each = |inner: &Self| -> Unplaced<Vec<_>> {
            value
                .items()?
                .iter()
                .map(|item| inner.convert(item))
                .collect()
        };
        Ok(match self {
            _ if *value == Value::Null => Value::Null,
            Self::Any => value.clone(),
            Self::Bool => Value::Bool(value.to_bool()?),
            Self::Number => Value::Number(value.to_number()?),
            Self::Text => Value::Text(value.to_text()?),
            Self::List(inner) => Value::list(each(inner)?),
            Self::Set(inner) => Value::set(each(inner)?),
            Self::Map(inner) => {
                let entries = value.entries()?.iter();
                let entries = entries.map(|(key, item)| Ok((key.clone(), inner.convert(item)?)));
                Value::map(entries.collect::<Unplaced<Vec<_>>>()?)
            }
            Self::Tuple(types) if types.len() != value.items()?.len() => {
                return Err(format!("expected a list of {} elements", types.len()));
            }
            Self::Tuple(types) => {
                let items = types
                    .iter()
                    .zip(value.items()?)
                    .map(|(t, item)| t.convert(item));
                Value::list(items.collect::<Unplaced<Vec<_>>>()?)
            }
            Self::Object(fields) => {
                let entries = fields.iter().map(|(key, inner)| {
                    Ok((
                        key.clone(),
                        inner.convert(&value.index(&Value::Text(key.clone()))?)?,
                    ))
                });
                Value::map(entries.collect::<Unplaced<Vec<_>>>()?)
            }
        })
    }
}
