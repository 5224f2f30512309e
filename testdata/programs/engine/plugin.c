// A library whose copies differ in one constant, so that they load at the same address.
int plugin(void) { return VALUE; }
