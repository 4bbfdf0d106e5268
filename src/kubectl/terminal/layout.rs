//! Tables and trees.

use super::line::Line;

/// Columns three spaces apart, as kubectl's are.
pub fn table(rows: Vec<Vec<Line>>) -> Vec<Line> {
    Columns::default().align(rows)
}

/// The widths of a table that is printed in parts. They only grow.
#[derive(Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn align(&mut self, rows: Vec<Vec<Line>>) -> Vec<Line> {
        for row in &rows {
            self.0.resize(self.0.len().max(row.len()), 0);
            self.0.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let join = |row: Vec<Line>| {
            let (mut line, mut gap) = (Line::default(), 0);
            for (cell, width) in row.into_iter().zip(&self.0) {
                line = line.and(" ".repeat(gap));
                gap = width - cell.width() + 3;
                line = line.and(cell);
            }
            line
        };
        rows.into_iter().map(join).collect()
    }
}

pub struct Tree {
    line: Line,
    branches: Vec<Tree>,
}

impl Tree {
    pub fn new(line: impl Into<Line>, branches: impl IntoIterator<Item = Tree>) -> Tree {
        Tree { line: line.into(), branches: branches.into_iter().collect() }
    }

    pub fn lines(self) -> Vec<Line> {
        let (mut lines, count) = (vec![self.line], self.branches.len());
        for (index, branch) in self.branches.into_iter().enumerate() {
            let (first, rest) = if index + 1 == count { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let margins = [first].into_iter().chain(std::iter::repeat(rest));
            lines.extend(margins.zip(branch.lines()).map(|(margin, line)| Line::from(margin).and(line)));
        }
        lines
    }
}
