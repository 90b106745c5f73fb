// The click handler of a stepper. It types what was clicked into a hidden text widget, which sends that to Python.
let message = event.target.closest(`[data-action]`)?.dataset.action;
const map = event.target.closest(`[data-map]`)?.dataset.map;
const cell = event.target.closest(`td:not(.rk-axis)`);
if (map && cell) {
  // The first row and the first column are labels.
  const row = cell.parentElement;
  const down = (row.rowIndex - 0.5) / (cell.closest(`table`).rows.length - 1);
  message = `cell ${map} ${down} ${(cell.cellIndex - 0.5) / (row.cells.length - 1)}`;
} else if (map && event.target.matches(`img`)) {
  message = `cell ${map} ${event.offsetY / event.target.height} ${event.offsetX / event.target.width}`;
}
const input = this.closest(`.rk-stepper`)?.querySelector(`.rk-clicks input`);
if (message && input && getSelection().isCollapsed) {
  input.value = `${message} ${event.timeStamp}`;
  input.dispatchEvent(new Event(`change`, { bubbles: true }));
}
