// A library for `calls library`.
int plugin(int n) { return n * 2; }
