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

  keepFocus(root);
}

/** Gives the focus to `root` when the control that had it is removed or hidden. */
function keepFocus(root: HTMLElement): void {
  let focused: HTMLElement | undefined;
  const hasGone = (element: HTMLElement) => element.getClientRects().length === 0;
  root.addEventListener("focusin", ({ target }) => {
    if (target instanceof HTMLElement) focused = target;
  });
  root.addEventListener("focusout", ({ target }) => {
    // If the control is still there a moment later, it was the user who moved the focus.
    setTimeout(() => {
      const hasLeft = focused === target && document.activeElement !== target;
      if (hasLeft && focused && !hasGone(focused)) focused = undefined;
    });
  });

  // A control often goes long after the click on it, when the kernel replies.
  const observer = new MutationObserver(() => {
    const isUnclaimed = [document.body, focused].includes(document.activeElement as HTMLElement);
    if (focused && isUnclaimed && hasGone(focused)) root.focus({ preventScroll: true });
  });
  observer.observe(root, { subtree: true, childList: true, attributeFilter: ["hidden"] });

  // Safari does not focus a button that is clicked.
  root.addEventListener("click", () => {
    setTimeout(() => {
      if (document.activeElement === document.body) root.focus({ preventScroll: true });
    });
  });
}
