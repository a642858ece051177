import { setTimeout } from "node:timers/promises";

import { run } from "rp-dag";

export async function fulfil(order) {
  await run.step("charge", { total: order.total, apiKey: "not-for-the-log" }, charge);
  return run.child("ship", "shipping", { params: { country: order.country } }, async () => {
    await run.step("pack", order.id, () => setTimeout(20));
    return run.step("book-pickup", order.country, bookPickup);
  });
}

async function charge({ total }) {
  await setTimeout(40);
  return { captured: total };
}

function bookPickup(country) {
  if (country === "AQ") throw new Error(`no carrier delivers to ${country}`);
  return { pickup: "16:00" };
}
