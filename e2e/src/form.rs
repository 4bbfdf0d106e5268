//! The tests have a short form, which fits a CI run on two cores, and a whole one.

/// Why a long test is skipped, if it is.
pub fn reason_to_skip_long() -> Option<&'static str> {
    std::env::var("E2E_FORM").is_ok_and(|form| form == "short").then_some("only with FORM=whole")
}
