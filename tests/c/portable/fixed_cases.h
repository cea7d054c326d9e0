/* Cases that are written out, not drawn. */
#ifndef TESTS_FIXED_CASES_H
#define TESTS_FIXED_CASES_H

void check_fixed_cases(void);
void check_messages(void);
void check_precision(void);
void check_small_stack(void);

#endif
