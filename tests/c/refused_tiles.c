/* Linked with --wrap, this plays a system that refuses tiles. Their plain form then aborts if a
 * kernel uses them. */
#include <stdbool.h>

bool __wrap_tki_ask_for_tiles(void) { return false; }
