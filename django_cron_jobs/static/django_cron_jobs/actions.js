// Prevents double submits, restores the scroll position after an action, and guards unsaved edits.
// parts.css helps, by making buttons ignore the pointer for a moment after each action.
"use strict";
{
    const POSITION = "cron-jobs-position";
    const DRAFT = "cron-jobs-draft";
    const FOCUS_DELAY = 1500;
    const here = location.pathname + location.search;
    const editor = document.getElementById("jobschedule_form");
    const fields = [...(editor?.querySelectorAll("input:not([type=hidden], [type=submit]), select, textarea") ?? [])];
    const read = (field) => (field.type === "checkbox" ? field.checked : field.value);
    const asLoaded = fields.map(read);
    const isEdited = (field, place) => read(field) !== asLoaded[place];
    const hasUnsavedTyping = () => fields.some(isEdited) || Boolean(document.getElementById("cron-unsaved"));
    const texts = document.getElementById("cron-texts")?.dataset;
    let leavingUntil = 0;

    function take(key) {
        const stored = JSON.parse(sessionStorage.getItem(key));
        sessionStorage.removeItem(key);
        return stored?.page === here ? stored : null;
    }

    document.addEventListener("submit", (event) => {
        const isRepeat = Date.now() < leavingUntil;
        const wouldLoseTyping = event.target !== editor && hasUnsavedTyping();
        if (isRepeat || (wouldLoseTyping && !confirm(texts.unsaved))) {
            event.preventDefault();
            return;
        }
        leavingUntil = Date.now() + 10000;
        if (event.target === editor) {
            // Keep a draft, to restore if the login has expired and the form comes back unedited.
            // It includes the page snapshot, so that the next save still detects a conflict.
            const all = [...fields, ...editor.querySelectorAll("[name=snapshot]")];
            const values = all.map((field) => [field.name, read(field)]);
            sessionStorage.setItem(DRAFT, JSON.stringify({ page: here, values }));
        } else if (event.target.method === "post") {
            const row = event.submitter?.closest(".cron-buttons[id]");
            const place = { page: here, scrollY, row: row?.id, top: row?.getBoundingClientRect().top };
            sessionStorage.setItem(POSITION, JSON.stringify(place));
        }
    });
    addEventListener("pageshow", () => (leavingUntil = 0));
    addEventListener("beforeunload", (event) => {
        if (hasUnsavedTyping() && Date.now() >= leavingUntil) {
            event.preventDefault();
        }
    });

    const place = take(POSITION);
    if (place) {
        const row = place.row && document.getElementById(place.row);
        scrollTo(0, row ? scrollY + row.getBoundingClientRect().top - place.top : place.scrollY);
        // Delay the focus, or a key that is still held down would press the button again.
        setTimeout(() => {
            if (document.activeElement === document.body) {
                row?.querySelector("button")?.focus({ preventScroll: true });
            }
        }, FOCUS_DELAY);
    }

    const draft = take(DRAFT);
    if (draft && document.querySelector("#cron-tabs[data-not-done]")) {
        for (const [name, value] of draft.values) {
            const field = editor.elements[name] ?? {};
            field[field.type === "checkbox" ? "checked" : "value"] = value;
        }
    }

    // Remove the warning that a job has to wait, once a worker can take the job.
    for (const warning of document.querySelectorAll("[data-while]")) {
        const timer = setInterval(async () => {
            const response = await fetch(warning.dataset.while, { redirect: "manual" }).catch(() => null);
            if (response?.status === 204) {
                clearInterval(timer);
                (warning.closest("li, .alert") ?? warning).remove();
            }
        }, 2000);
    }

    document.addEventListener("click", ({ target }) => {
        if (target.matches(".messagelist > li") && getSelection().isCollapsed) {
            target.remove();
        }
    });
}
