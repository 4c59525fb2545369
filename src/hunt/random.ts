/** Random choices, all drawn from one seeded function that returns a number from 0 up to 1. */

export class Chooser {
  readonly #getRandom: () => number;

  constructor(getRandom: () => number) {
    this.#getRandom = getRandom;
  }

  drawChance(probability: number): boolean {
    return this.#getRandom() < probability;
  }

  drawSeed(): number {
    return Math.floor(this.#getRandom() * 2 ** 31);
  }

  /** An item that is listed twice is twice as likely. `items` must not be empty. */
  pick<Item>(items: readonly Item[]): Item {
    return items[Math.floor(this.#getRandom() * items.length)] as Item;
  }

  /** Returns `undefined` if no item has a positive weight. */
  pickWeighted<Item>(items: readonly Item[], getWeight: (item: Item) => number): Item | undefined {
    const weights = items.map(getWeight);
    let remainder = this.#getRandom() * weights.reduce((sum, weight) => sum + weight, 0);
    return items.find((_, index) => {
      remainder -= weights[index] as number;
      return remainder < 0;
    });
  }
}
