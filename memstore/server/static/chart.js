// Whole history against context tokens. Events are evenly spaced, so idle hours take no room.

import { dotted, go, h, later, listed, openable, stats, svg, url } from "./dom.js";
import { callAddress, callLink, describe, isUnlimited } from "./inspector.js";
import { count, short, stamp } from "./words.js";

const LEFT = 46;
const MARGINS = 86; // of the page and the card
const AXIS = 28;
const WHOLE = { top: 10, bottom: 140 };
const CLOSE_UP = { top: 182, bottom: 264 };
const FATES = { shadow: "not sent (shadow mode)", unanswered: "not answered", printed: "only printed" };

export function chart({ points, calls, folds, fold_count }, session) {
  const last = points.at(-1);
  const width = document.getElementById("view").clientWidth - MARGINS;
  const right = width - 8;
  const x = (point) => LEFT + ((right - LEFT) * Math.max(0, point.events - 1)) / Math.max(1, last.events - 1);
  const called = points.filter((point) => point.call);
  const bottom = called.length ? CLOSE_UP.bottom : WHOLE.bottom;
  const context = (point) => point.call.tokens;
  const whole = scale(WHOLE, roundedUp(Math.max(1, ...points.map((point) => point.history), ...called.map(context))));
  const budgets = called.map(({ call }) => call.choice.budget).filter((budget) => !isUnlimited(budget));
  const closeUp = scale(CLOSE_UP, Math.max(1, ...called.map(context), ...budgets));
  const series = (name, shown, tokens, y) => {
    const line = shown.map((point) => `${x(point).toFixed(1)},${y(tokens(point)).toFixed(1)}`).join(" ");
    return svg(
      `g.${name}`,
      svg("polygon", { points: `${x(shown[0])},${y(0)} ${line} ${x(shown.at(-1))},${y(0)}` }),
      svg("polyline", { points: line }),
    );
  };
  const marks = called.filter((point) => called.length === 1 || point.is_fold);
  const mark = (point) =>
    svg(point.is_fold ? "circle.fold" : "circle.context", {
      cx: x(point),
      cy: closeUp(context(point)),
      r: marks.length > width / 10 ? 1.6 : 3,
    });
  const drawing = svg(
    "svg.chart",
    {
      viewBox: `0 0 ${width} ${bottom + AXIS}`,
      tabindex: 0,
      role: "slider",
      "aria-label": "The moment in the session",
    },
    grid(whole, right),
    series("history", points, (point) => point.history, whole),
    called.length > 0 && [
      series("context", called, context, whole),
      svg("text", { x: LEFT, y: CLOSE_UP.top - 9 }, "The context, close up"),
      grid(closeUp, right),
      series("context", called, context, closeUp),
      marks.map(mark),
    ],
    timeAxis(points, x, right, bottom + AXIS - 8),
  );
  const address = ({ call, position }) => (call ? callAddress(call) : url("context", { session, moment: position }));
  const settings = [...new Set(called.map(({ call }) => describe(call.choice)))];
  const heldBack = Object.keys(FATES).filter((kind) => called.some(({ call }) => call.kind === kind));
  return [
    h(
      "div.chart-head",
      stats([
        ["Whole history", count(last.history)],
        ["Contexts", count(calls)],
        ["Folds", count(fold_count)],
      ]),
      called.length > 0 &&
        h("ul.legend", h("li.history", "Whole history"), h("li.context", "Context"), h("li.fold", "Fold")),
    ),
    drawing,
    followPointer(drawing, points, x, address, bottom),
    h(
      "p.hint.settings",
      called.length
        ? `Made with ${settings.slice(-4).join("; ")}${settings.length > 4 ? "; and others" : ""}. `
        : "No context is on record for this session. Click the chart to work one out.",
      heldBack.length > 0 && `Some were ${heldBack.map((kind) => FATES[kind]).join(", or ")}.`,
    ),
    folds.length > 0 && foldList(folds, fold_count, session),
  ];
}

function foldList(folds, total, session) {
  const side = (label, call) => callLink(call && `${label}: ${count(call.tokens)}`, call);
  const row = ({ ts, position, before, after, tokens_after }) =>
    h(
      "p.fold-row",
      dotted(
        stamp(ts),
        side("Before", before),
        side("After", after) ?? `folded to ${count(tokens_after)}, and not on record as sent`,
        before && h("a", { href: url("fold", { session, position }) }, "What left"),
      ),
    );
  const title = folds.length < total ? `${count(folds.length)} of the folds` : "Each fold, before and after";
  return openable("folds", title, later(listed("folds", folds, row)));
}

const scale = ({ top, bottom }, most) => Object.assign((value) => bottom - ((bottom - top) * value) / most, { most });

function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * unit >= value) * unit;
}

const grid = (y, right) =>
  [0, y.most / 2, y.most].map((value) => [
    svg("line.grid", { x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, short(value)),
  ]);

function timeAxis(points, x, right, y) {
  const gaps = Math.max(1, Math.floor((right - LEFT) / 200));
  const ticks = new Set(
    Array.from({ length: gaps + 1 }, (_, step) => nearest(points, x, LEFT + ((right - LEFT) * step) / gaps)),
  );
  const distinct = Map.groupBy(ticks, (index) => stamp(points[index].ts));
  return [...distinct.values()].map(([index]) => {
    const at = x(points[index]);
    const anchor = at < LEFT + 50 ? "start" : at > right - 50 ? "end" : "middle";
    return svg("text", { x: at, y, "text-anchor": anchor }, stamp(points[index].ts));
  });
}

function nearest(points, x, at) {
  const distances = points.map((point) => Math.abs(x(point) - at));
  return distances.lastIndexOf(Math.min(...distances));
}

/** A cursor that the pointer and the arrow keys move. Returns the line that describes it. */
function followPointer(drawing, points, x, address, bottom) {
  const cursor = svg("line.cursor", { y1: WHOLE.top, y2: bottom });
  const readout = h("p.readout");
  let index;
  function move(to) {
    index = Math.max(0, Math.min(points.length - 1, to));
    const point = points[index];
    const text = dotted(
      stamp(point.ts),
      `after ${count(point.events, "event")}`,
      `history ${count(point.history, "token")}`,
      point.call && `${point.is_fold ? "folded to" : "context"} ${count(point.call.tokens)}`,
      FATES[point.call?.kind],
    ).join("");
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(point));
    drawing.setAttribute("aria-valuenow", Math.round((100 * point.events) / points.at(-1).events));
    drawing.setAttribute("aria-valuetext", text);
    readout.replaceChildren(`${text} · `, h("a", { href: address(point) }, "Inspect"));
  }
  const point = (event) => {
    const box = drawing.getBoundingClientRect();
    move(nearest(points, x, ((event.clientX - box.left) * drawing.viewBox.baseVal.width) / box.width));
  };
  drawing.append(cursor);
  drawing.addEventListener("pointermove", point);
  drawing.addEventListener("click", (event) => {
    point(event);
    go(address(points[index]));
  });
  drawing.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageDown: -20, PageUp: 20, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Enter") go(address(points[index]));
    if (!step || event.altKey) return;
    event.preventDefault();
    move(index + step);
  });
  move(Infinity);
  return readout;
}
