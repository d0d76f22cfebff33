/** Follows JupyterLab's light or dark theme, for pictures whose colours do not come from CSS. */

/** Says whether JupyterLab has a dark theme now. */
export const isDark = () => document.body.dataset.jpThemeLight === "false";

/** Calls `paint` now, and again whenever the theme changes. Returns the element. */
export function paintWithTheme<E extends Element>(element: E, paint: () => void): E {
  element.setAttribute("data-themed", "");
  element.addEventListener("jt-theme", paint);
  paint();
  return element;
}

/** Repaints the elements inside `root` when the theme changes. Returns a function to stop. */
export function watchTheme(root: Element): () => void {
  const observer = new MutationObserver(() => {
    for (const element of root.querySelectorAll("[data-themed]")) {
      element.dispatchEvent(new Event("jt-theme"));
    }
  });
  observer.observe(document.body, { attributeFilter: ["data-jp-theme-light"] });
  return () => observer.disconnect();
}
