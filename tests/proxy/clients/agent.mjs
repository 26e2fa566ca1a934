// An agent on Vercel's AI SDK, with its defaults and the provider that its argument names. It prints its history.
import { anthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [provider, how] = process.argv.slice(2);
const google = createGoogleGenerativeAI({ baseURL: `${process.env.GOOGLE_GEMINI_BASE_URL}/v1beta` });
const model = { openai: openai("gpt-5"), anthropic: anthropic("claude"), google: google("gemini-3-pro") }[provider];
const ran = [];
const shell = tool({
  inputSchema: z.object({ step: z.number() }),
  execute: ({ step }) => {
    ran.push(step);
    return `${"ledger row checked ".repeat(40)}${step === 0 ? "heron4471" : "and"} ${"export batch loaded ".repeat(40)}`;
  },
});
const result = await (how === "streamed" ? streamText : generateText)({
  model,
  system: "You maintain the billing service.",
  prompt: "Find the rounding fault.",
  tools: { shell },
  stopWhen: stepCountIs(200),
});
console.log(JSON.stringify({ history: (await result.steps).map((step) => step.content), ran }));
