//! Cards with several tiles, which Level Zero shows whole or one by one.

use accelrun_core::model::device::{Device, PARTS};

use crate::backend::Details;

// Keys in a device's details: the hierarchy that its selector assumes, and a whole card's number of
// tiles.
pub const ASSUMED_HIERARCHY: &str = "hierarchy";
pub const TILES: &str = "tiles";

pub fn tile_id(card: &Device, number: u32) -> String {
    format!("{}-tile{number}", card.id)
}

pub fn tile(card: &Device, number: u32, selector: String) -> Device {
    let mut tile = card.clone();
    tile.details.remove(TILES);
    tile.details.remove(PARTS);
    tile.id = tile_id(card, number);
    tile.selector = selector;
    tile.name = format!("{} tile {number}", card.name);
    let shares = card.memory_mib.zip(card.number(TILES));
    tile.memory_mib = shares.and_then(|(mib, tiles)| mib.checked_div(tiles.into()));
    tile
}
