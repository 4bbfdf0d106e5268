//! Rewrites a cron line so that croner reads it as a CronJob does.

/// Each field's name, its first value, and how many it has.
const FIELDS: [(&str, u32, u32); 5] =
    [("minute", 0, 60), ("hour", 0, 24), ("day", 1, 31), ("month", 1, 12), ("weekday", 0, 7)];
const WEEKDAY: usize = 4;

pub struct Line {
    pub text: String,
    /// What it really does, if a step is longer than its field.
    pub surprise: Option<String>,
}

/// A nickname stays as it is.
pub fn read(line: &str) -> Line {
    let mut oversized = None;
    let mut field = |(index, (field, (name, first, count))): (usize, (&str, (&str, u32, u32)))| {
        // With a star, a day field leaves the choice of days to the other one.
        if field.split(',').any(|item| ["*", "?", "*/1", "?/1"].contains(&item)) {
            return "*".to_owned();
        }
        let items = field.split(',').map(|item| {
            let Some((range, step)) = item.split_once('/') else { return item.to_owned() };
            let is_open = !range.contains(['*', '?', '-']);
            if step.parse::<u32>().is_ok_and(|step| step > count) {
                oversized.get_or_insert(format!(
                    "the step in {item} is longer than the {name} field, which has {count} values"
                ));
                let start = range.split('-').next().unwrap_or(range);
                if ["*", "?"].contains(&start) { first.to_string() } else { start.to_owned() }
            } else if index == WEEKDAY && is_open && range != "7" {
                // The week ends on Saturday. croner's has a second Sunday after that.
                format!("{range}-6/{step}")
            } else {
                item.to_owned()
            }
        });
        Vec::from_iter(items).join(",")
    };
    let text = Vec::from_iter(line.split_whitespace().zip(FIELDS).enumerate().map(&mut field)).join(" ");
    Line { surprise: oversized.map(|cause| format!("{cause}, so the line means {text:?}")), text }
}
