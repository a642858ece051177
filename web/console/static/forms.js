// Keeps a form from being sent where that would lose what was typed or chosen.
"use strict";

// The server refuses a request that is too large before any page can say so.
function checkSize(field) {
  const bytes = field.files ? (field.files[0]?.size ?? 0) : new Blob([field.value]).size;
  const limit = Number(field.dataset.maxBytes);
  const text = `This has ${bytes.toLocaleString("en")} bytes, and may have ${limit.toLocaleString("en")}. ${field.dataset.beyond}`;
  field.setCustomValidity(bytes > limit ? text : "");
}

// A confirmation carries out what its page shows, and knows nothing of the options that were typed since.
function checkOptions(options) {
  const button = byId(options.dataset.outdates)?.querySelector("button");
  const retyped = [...options.elements].some(isRetyped);
  button?.setCustomValidity(retyped ? "You have typed something above since this was shown. Show its effect first." : "");
}

// A reason that was typed goes along to the next preview.
addEventListener("formdata", ({ target, formData }) => {
  if (target.dataset.outdates && byId("reason")?.value) formData.set("reason", byId("reason").value);
});

addEventListener("input", ({ target }) => {
  if (target.dataset.maxBytes) checkSize(target);
  if (target.form?.dataset.outdates) checkOptions(target.form);
});
