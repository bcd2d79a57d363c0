int block_size(int elements) {
  int size = 1;
  while (size < elements) size *= 2;
  return size;
}
