extern __thread int in_program;
__thread int in_first = 2;
int *first_sees_program(void) { return &in_program; }
int *first_sees_own(void) { return &in_first; }
