/** Keeps keys and focus working inside a notebook, which wants them for itself. */

export function keepKeys(root: HTMLElement): void {
  root.tabIndex = -1;
  root.addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey } = event;
    // Otherwise `x` would cut the cell, and the arrows would move between cells.
    if (!((ctrlKey || metaKey) && key === "s")) event.stopPropagation();
    if (key === "Enter" && target instanceof HTMLInputElement && target.form) {
      event.preventDefault(); // JupyterLab cancels the form's own submission
      target.form.requestSubmit();
    }
  });
  // A button that takes itself away would leave the focus with the page.
  root.addEventListener("click", () => {
    setTimeout(
      () => document.activeElement === document.body && root.focus({ preventScroll: true }),
    );
  });
}
