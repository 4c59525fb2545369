/** Building blocks for the schemas of stored JSON. Their bounds keep a foreign file from exhausting time or memory. */

import * as v from "valibot";

export const text = v.string();
export const flag = v.optional(v.boolean());
export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const nodeNumber = v.pipe(count, v.maxValue(1000));
/** Epoch milliseconds up to the year 2286, or a duration. A clock step can make a duration negative. */
export const time = v.pipe(v.number(), v.minValue(-1e13), v.maxValue(1e13));
export const createList = <Item>(item: v.GenericSchema<Item>, maxLength = 1000): v.GenericSchema<Item[]> =>
  v.pipe(v.array(item), v.maxLength(maxLength));
