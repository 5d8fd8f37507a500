// Programs can find the loopback interface.
#include "net.h"

#include <ifaddrs.h>
#include <net/if.h>

static void the_list_of_addresses(void) {
  struct ifaddrs *list;
  Address wanted = own_address();
  int found = 0;
  CHECK(getifaddrs(&list) == 0);
  for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
    if (entry->ifa_addr && entry->ifa_addr->sa_family == family &&
        memcmp(entry->ifa_addr, &wanted, address_size()) == 0) {
      CHECK(strcmp(entry->ifa_name, "lo") == 0 && entry->ifa_flags & IFF_LOOPBACK && entry->ifa_flags & IFF_UP);
      found++;
    }
  }
  CHECK(found == 1);
}

static void names_and_requests(void) {
  char name[IF_NAMESIZE];
  CHECK(if_nametoindex("lo") == 1 && strcmp(if_indextoname(1, name), "lo") == 0 && if_nametoindex("nonesuch") == 0);
  CHECK(strcmp(if_nameindex()->if_name, "lo") == 0);
  int fd = new_socket(SOCK_DGRAM);
  struct ifreq entries[16], *lo = entries;
  struct ifconf list = {sizeof entries, {.ifcu_req = entries}};
  CHECK(ioctl(fd, SIOCGIFCONF, &list) == 0 && list.ifc_len >= (int)sizeof *lo && strcmp(lo->ifr_name, "lo") == 0);
  CHECK(is_same(own_address(), (Address){.any = lo->ifr_addr}));
  CHECK(ioctl(fd, SIOCGIFNETMASK, lo) == 0 && is_same(address_of("255.0.0.0", 0), (Address){.any = lo->ifr_netmask}));
  CHECK(ioctl(fd, SIOCGIFMTU, lo) == 0 && lo->ifr_mtu == 65536);
  CHECK(ioctl(fd, SIOCGIFFLAGS, lo) == 0 && lo->ifr_flags == (IFF_UP | IFF_LOOPBACK | IFF_RUNNING));
}

int main(void) {
  RUN_BOTH(the_list_of_addresses);
  family = AF_INET;
  RUN(names_and_requests);
}
