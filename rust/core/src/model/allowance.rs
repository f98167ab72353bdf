//! How many more of something are allowed.

/// How many replicas fit on a node, within a limit or within a quota. Less compares as less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allowance {
    AtMost(u32),
    Unlimited,
}

impl Allowance {
    pub const ZERO: Self = Self::AtMost(0);

    /// A negative count allows nothing, and no group has more replicas than 32 bits can count.
    pub fn of(count: i64) -> Self {
        u32::try_from(count.max(0)).map_or(Self::Unlimited, Self::AtMost)
    }

    pub fn all_if(is_allowed: bool) -> Self {
        if is_allowed {
            Self::Unlimited
        } else {
            Self::ZERO
        }
    }

    pub fn is_zero(self) -> bool {
        self == Self::ZERO
    }

    /// As many of `wanted` as are allowed.
    pub fn cap(self, wanted: u32) -> u32 {
        match self {
            Self::AtMost(most) => wanted.min(most),
            Self::Unlimited => wanted,
        }
    }

    pub fn allows(self, wanted: u32) -> bool {
        self.cap(wanted) == wanted
    }

    /// What is left once `used` have been taken.
    pub fn minus(self, used: u32) -> Self {
        match self {
            Self::AtMost(most) => Self::AtMost(most.saturating_sub(used)),
            Self::Unlimited => Self::Unlimited,
        }
    }
}
