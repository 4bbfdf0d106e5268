//! Single and group snapshots follow the same rules under different names.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    Single,
    Group,
}

impl Family {
    pub const ALL: [Family; 2] = [Family::Single, Family::Group];

    pub const fn pick<T: Copy>(self, single: T, group: T) -> T {
        match self {
            Family::Single => single,
            Family::Group => group,
        }
    }

    /// The word for a snapshot of this family in a sentence.
    pub const fn noun(self) -> &'static str {
        self.pick("snapshot", "group snapshot")
    }
}
