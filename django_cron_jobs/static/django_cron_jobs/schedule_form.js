// Shows the chosen job's description, and the next runs of the expression as it is typed.
"use strict";
{
    const TYPING_PAUSE = 200;
    const previewUrl = document.currentScript.dataset.previewUrl;
    const [job, preview] = ["id_job_name", "cron-preview"].map((id) => document.getElementById(id));
    const timing = "name enabled cron timezone calendar on_day_off starts_at ends_at jitter"
        .split(" ")
        .map((name) => document.getElementById(`id_${name}`))
        .filter(Boolean);
    const read = (field) => (field.type === "checkbox" && !field.checked ? "" : field.value);
    let timer;
    let asking;

    function describeJob() {
        for (const description of document.querySelectorAll("[data-handler]")) {
            description.hidden = description.dataset.handler !== job.value;
        }
    }

    async function showNextRuns() {
        asking?.abort();
        const { signal } = (asking = new AbortController());
        const query = new URLSearchParams({
            name: preview.dataset.name,
            paused_until: preview.dataset.until,
            ...Object.fromEntries(timing.map((field) => [field.name, read(field)])),
        });
        try {
            const response = await fetch(`${previewUrl}?${query}`, { redirect: "error", signal });
            const html = response.ok ? await response.text() : "";
            const answer = new DOMParser().parseFromString(html, "text/html");
            preview.replaceChildren(...answer.body.childNodes);
        } catch {
            // Clear the preview, so that it does not show the times of an earlier expression.
            if (!signal.aborted) {
                preview.replaceChildren();
            }
        }
    }

    function afterTyping() {
        clearTimeout(timer);
        timer = setTimeout(showNextRuns, TYPING_PAUSE);
    }

    if (job) {
        job.addEventListener("change", describeJob);
        describeJob();
    }
    if (preview) {
        timing.forEach((field) => field.addEventListener("input", afterTyping));
    }
}
