// Makes an action happen once, where it was asked for, and without losing what was typed.
// The style sheet does the rest, by ignoring the pointer for a moment after each action.
"use strict";
{
    const PLACE = "cron-jobs-place";
    const DRAFT = "cron-jobs-draft";
    const SETTLING = 1500;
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
            // In case the login has expired, and the server has to send the form back empty.
            // With what the form first showed, so that a later save still sees a conflict.
            const all = [...fields, ...editor.querySelectorAll("[name^=shown-]")];
            const values = all.map((field) => [field.name, read(field)]);
            sessionStorage.setItem(DRAFT, JSON.stringify({ page: here, values }));
        } else if (event.target.method === "post") {
            const row = event.submitter?.closest(".cron-buttons[id]");
            const place = { page: here, scrollY, row: row?.id, top: row?.getBoundingClientRect().top };
            sessionStorage.setItem(PLACE, JSON.stringify(place));
        }
    });
    addEventListener("pageshow", () => (leavingUntil = 0));
    addEventListener("beforeunload", (event) => {
        if (hasUnsavedTyping() && Date.now() >= leavingUntil) {
            event.preventDefault();
        }
    });

    const place = take(PLACE);
    if (place) {
        const row = place.row && document.getElementById(place.row);
        scrollTo(0, row ? scrollY + row.getBoundingClientRect().top - place.top : place.scrollY);
        // Not at once, or a key that is held down would press it.
        setTimeout(() => {
            if (document.activeElement === document.body) {
                row?.querySelector("button")?.focus({ preventScroll: true });
            }
        }, SETTLING);
    }

    const draft = take(DRAFT);
    if (draft && document.querySelector("#cron-tabs[data-not-done]")) {
        for (const [name, value] of draft.values) {
            const field = editor.elements[name] ?? {};
            field[field.type === "checkbox" ? "checked" : "value"] = value;
        }
    }

    // A warning that no worker will take a job goes when one does.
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
