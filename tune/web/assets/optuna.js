// Added to optuna-dashboard's pages: it says what they leave unsaid, and takes out a plot that they draw wrongly.
"use strict";

{
  const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const refusal = element("div", { role: "alert" });
  const result = element("span");
  const link = element("a");
  const bar = element("div", { id: "tune-bar" });
  bar.append(refusal, result, link);
  const results = new Map(); // by the study's id

  function showResult() {
    const ours = results.get(location.pathname.match(/\/studies\/(\d+)/)?.[1]);
    const [text, page, label] = ours ? [ours.result, ours.page, "Live page"] : ["", "/", "tune's start page"];
    if (result.textContent === text && link.getAttribute("href") === page) return;
    result.textContent = text;
    Object.assign(link, { href: page, textContent: label });
  }

  // The pages report some refusals, such as of a deletion, without their reason.
  const theirFetch = window.fetch;
  window.fetch = async (address, options) => {
    const answer = await theirFetch(address, options);
    const study = String(address).match(/\/api\/studies\/(\d+)\?/)?.[1];
    if (!answer.ok) {
      answer.clone().json().then(({ reason }) => (refusal.textContent = reason), () => {});
      setTimeout(() => (refusal.textContent = ""), 15000);
    } else if (study) {
      results.set(study, (await answer.clone().json()).tune);
      showResult();
    }
    return answer;
  };

  // Its script looks up each completed trial's parameters by its place among all the trials.
  function leaveOutContour() {
    const plot = document.getElementById("graph-contour")?.closest(".MuiCardContent-root");
    if (!plot || localStorage.getItem("plotBackendRendering") === "true") return;
    const textContent =
      "tune leaves out the contour plot, which would put costs on other trials' parameters. " +
      'For a right one, turn on "Use Plotly Python library" in the settings, and reload.';
    plot.replaceWith(element("p", { className: "tune-remark", textContent }));
  }

  addEventListener("DOMContentLoaded", () => document.body.append(bar));
  new MutationObserver(() => {
    leaveOutContour();
    showResult();
  }).observe(document, { childList: true, subtree: true });
}
