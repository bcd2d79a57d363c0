int pad_to_tile(int size, int tile) { return (size + tile - 1) / tile * tile; }
