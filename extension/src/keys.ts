/** Stops the notebook from taking the keys and the focus that are meant for a widget. */

/** Makes the keyboard work inside `root` as it would on a plain page. */
export function keepKeys(root: HTMLElement): void {
  root.tabIndex = -1;
  root.addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey } = event;
    // Otherwise `x` would cut the cell, and the arrows would move between cells.
    const isSaving = (ctrlKey || metaKey) && key === "s";
    if (!isSaving) event.stopPropagation();

    // JupyterLab cancels the browser's own submission of a form.
    if (key === "Enter" && target instanceof HTMLInputElement && target.form) {
      event.preventDefault();
      target.form.requestSubmit();
    }
  });

  // When a clicked button is removed, the focus falls back to the page. This takes it back.
  root.addEventListener("click", () => {
    setTimeout(() => {
      if (document.activeElement === document.body) root.focus({ preventScroll: true });
    });
  });
}
