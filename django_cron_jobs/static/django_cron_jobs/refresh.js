// Keeps a page current by fetching it again and changing only what differs.
"use strict";
{
    const FETCH_TIMEOUT = 10000;
    const SETTLING_TIME = 1000;
    const regions = [...document.querySelectorAll("[data-refresh]")];
    const [live] = regions; // The first region says how often to refresh.
    let pointer;
    let intruder; // A button that a refresh has put under the resting pointer.
    let timer;
    let fetching = false;

    // Update nodes in place, which preserves the focus, the selection and the scroll position.
    function morph(node, fresh) {
        if (node.isEqualNode(fresh)) {
            return;
        }
        if (node.nodeType !== Node.ELEMENT_NODE) {
            morphText(node, fresh.nodeValue);
            return;
        }
        if (node.nodeName === "DETAILS") {
            fresh.open = node.open; // Keep it open or closed, as the user left it.
        }
        for (const name of node.getAttributeNames()) {
            if (!fresh.hasAttribute(name)) {
                node.removeAttribute(name);
            }
        }
        for (const { name, value } of fresh.attributes) {
            node.setAttribute(name, value);
        }
        morphChildren(node, fresh);
    }

    // Replace only the changed end of the text, so that a selection survives as output grows.
    // If the user has scrolled to the bottom, keep following the output.
    function morphText(node, text) {
        let same = 0;
        while (same < node.length && node.data[same] === text[same]) {
            same++;
        }
        const box = node.parentElement.closest("pre");
        const selection = getSelection();
        const range = selection.isCollapsed ? null : selection.getRangeAt(0);
        if (box && range?.endContainer === node && range.endOffset > same) {
            return; // The update would replace selected text, so wait until it is deselected.
        }
        const isAtEnd = box && box.scrollTop + box.clientHeight >= box.scrollHeight - 4;
        node.replaceData(same, node.length - same, text.slice(same));
        if (isAtEnd && !range) {
            box.scrollTop = box.scrollHeight;
        }
    }

    // Children are paired by id, or else in order among those of the same kind.
    function morphChildren(parent, fresh) {
        const key = (child) => `${child.nodeName}#${child.getAttribute?.("id") ?? ""}`;
        const unpaired = [...parent.childNodes];
        const children = [...fresh.childNodes].map((wanted) => {
            const index = unpaired.findIndex((child) => key(child) === key(wanted));
            if (index < 0) {
                return wanted;
            }
            const [kept] = unpaired.splice(index, 1);
            morph(kept, wanted);
            return kept;
        });
        unpaired.forEach((child) => child.remove());

        // A node that is moved loses its focus and selection, so move the other nodes around it instead.
        let next = null;
        for (const child of children.reverse()) {
            const inPlace = child.parentNode === parent && child.nextSibling === next;
            const isInUse = [document.activeElement, getSelection().anchorNode].some((each) => child.contains(each));
            if (!inPlace && !isInUse) {
                parent.insertBefore(child, next);
            }
            next = child;
        }
    }

    function warn(problem) {
        document.getElementById("cron-stale").hidden = problem !== "stale";
        document.getElementById("cron-expired").hidden = problem !== "expired";
        live.classList.toggle("cron-stale", Boolean(problem));
    }

    async function update() {
        const response = await fetch("?refresh", {
            redirect: "manual",
            signal: AbortSignal.timeout(FETCH_TIMEOUT),
        });
        if (response.type === "opaqueredirect") {
            return "expired";
        }
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        if (!page.getElementById(live.id)) {
            return "stale";
        }
        const before = places();
        const aimedAt = buttonUnderPointer();
        const hadOutput = Boolean(document.getElementById("cron-output"));
        for (const id of ["cron-tabs", ...regions.map((region) => region.id)]) {
            morph(document.getElementById(id), page.getElementById(id));
        }
        guardMovedButtons(before, aimedAt);
        if (!hadOutput) {
            showLatestOutput();
        }
        return null;
    }

    function places() {
        const buttons = [...document.querySelectorAll("[data-refresh] button")];
        return buttons.map((button) => ({ button, action: button.formAction, box: button.getBoundingClientRect() }));
    }

    function buttonUnderPointer() {
        return pointer && document.elementFromPoint(...pointer)?.closest("[data-refresh] button");
    }

    // A click that was aimed at one button must not land on another that has taken its place.
    function guardMovedButtons(before, aimedAt) {
        const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        for (const { button, action, box } of places()) {
            if (before.some((old) => old.action !== action && overlap(old.box, box))) {
                if (aimedAt && button === buttonUnderPointer()) {
                    intruder = button;
                } else {
                    button.animate({ pointerEvents: ["none", "none"] }, SETTLING_TIME);
                }
            }
        }
    }

    function showLatestOutput() {
        const box = document.querySelector("#cron-output pre");
        box?.scrollTo(0, box.scrollHeight);
    }

    async function refresh() {
        clearTimeout(timer);
        if (document.hidden || fetching || live.dataset.refresh === "off") {
            return;
        }
        fetching = true;
        warn(await update().catch(() => "stale"));
        fetching = false;
        timer = setTimeout(refresh, Number(live.dataset.refresh));
    }

    document.addEventListener("pointermove", (event) => {
        pointer = [event.clientX, event.clientY];
        intruder = intruder === buttonUnderPointer() ? intruder : null;
    });
    document.addEventListener("click", (event) => {
        if (intruder && event.target === intruder) {
            const question = document.getElementById("cron-texts").dataset.moved;
            if (!confirm(`${question}\n\n${intruder.ariaLabel ?? intruder.textContent}`)) {
                event.preventDefault();
            }
            intruder = null;
        }
    });
    if (live) {
        showLatestOutput();
        document.addEventListener("visibilitychange", refresh);
        timer = setTimeout(refresh, Number(live.dataset.refresh));
    }
}
