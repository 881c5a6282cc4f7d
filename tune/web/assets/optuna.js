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

  const kinds = new Map(); // "search" or "confirmation", by the id of each study of tune's
  const DELETING = {
    search: "Its confirmation runs, its agents and its copies of your code and data are deleted with it.",
    confirmation: "This will be refused: confirmation runs are deleted with their study, not alone.",
  };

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
    const deletesOurs = options?.method === "DELETE" && kinds.has(String(address).match(/\/api\/studies\/(\d+)$/)?.[1]);
    const answer = await theirFetch(address, deletesOurs ? { ...options, body: "{}" } : options);
    const study = String(address).match(/\/api\/studies\/(\d+)\?/)?.[1];
    if (!answer.ok) {
      answer.clone().json().then(({ reason }) => (refusal.textContent = reason), () => {});
      setTimeout(() => (refusal.textContent = ""), 15000);
    } else if (deletesOurs) {
      if ([...kinds.values()].includes("confirmation")) location.reload(); // The list would keep its confirmation.
    } else if (String(address).endsWith("/api/studies") && options?.method !== "POST") {
      kinds.clear();
      const { study_summaries: listed } = await answer.clone().json();
      for (const each of listed) if (each.tune) kinds.set(String(each.study_id), each.tune);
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

  // Its dialog offers to keep a study's files, which cannot outlive a study of tune's.
  function sayWhatIsDeleted() {
    const dialog = document.getElementById("delete-study-dialog-title")?.nextElementSibling;
    const textContent = DELETING[kinds.get(dialog?.textContent.match(/id=(\d+)/)?.[1])];
    if (textContent && !dialog.querySelector(".tune-deleting")) {
      dialog.append(element("p", { className: "tune-deleting", textContent }));
    }
  }

  addEventListener("DOMContentLoaded", () => document.body.append(bar));
  new MutationObserver(() => {
    leaveOutContour();
    sayWhatIsDeleted();
    showResult();
  }).observe(document, { childList: true, subtree: true });
}
